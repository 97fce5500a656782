"""The simulated cluster's state, read and written by plain synchronous calls."""

import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from muxd.sim.resources import API_SERVICES, BUILT_IN, ResourceType
from muxd.sim.storage import Change, Domain, Stored, Table, key_of

# Domains start far apart, so that two of them never look like one by coincidence.
_DOMAIN_SPACING = 1_000_000


class Cluster:
    """Resources are named `plural` or `plural.group`. Naming something absent raises KeyError.

    A namespace left out means `default`, and is ignored for a cluster-scoped resource.
    """

    def __init__(self) -> None:
        self._types: dict[str, ResourceType] = {}
        self._tables: dict[str, Table] = {}
        self._domains: dict[str | None, Domain] = {None: Domain(0)}
        for resource in BUILT_IN:
            self.install(resource)
        for name in ("default", "kube-system"):
            self.apply("namespaces", name, status={"phase": "Active"})
        self.apply(
            "componentstatuses", "etcd-0", conditions=[{"type": "Healthy", "status": "True"}]
        )

    @property
    def revision(self) -> int:
        """The current revision of the main domain."""
        return self._domains[None].revision

    def revision_of(self, resource: str) -> int:
        """The current revision of the domain that a resource lives in."""
        return self.table(resource).domain.revision

    def apply(
        self,
        resource: str,
        name: str,
        /,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        **fields: Any,
    ) -> int:
        """Create or replace an object, and return the revision. Every call is a write.

        `fields` are its top-level fields. A `metadata` among them adds annotations and the like.
        """
        metadata = {**fields.get("metadata", {}), "name": name, "namespace": namespace}
        if labels is not None:
            metadata["labels"] = labels
        return self.put(resource, {**fields, "metadata": metadata}).revision

    def put(self, resource: str, manifest: Mapping[str, Any]) -> Stored:
        """Create or replace an object from its manifest."""
        table = self.table(resource)
        metadata = dict(manifest["metadata"])
        name, namespace = metadata["name"], self._scope(resource, metadata.get("namespace"))
        labels = dict(metadata.get("labels") or {})
        if previous := table.objects.get(key_of(namespace, name)):
            uid, created = previous.uid, previous.created
        else:
            uid, created = str(uuid.uuid4()), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        metadata.update(
            namespace=namespace,
            labels=labels,
            uid=uid,
            creationTimestamp=created,
            resourceVersion="",
        )
        encoded_metadata = msgspec.json.encode({k: v for k, v in metadata.items() if v})
        content = msgspec.json.encode(
            {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind", "metadata")}
        )
        revision = table.domain.advance()
        stored = Stored(namespace, name, uid, created, labels, revision, encoded_metadata, content)
        table.put(stored)
        return stored

    def delete(self, resource: str, name: str, /, namespace: str = "default") -> int:
        return self.expire(resource, [key_of(self._scope(resource, namespace), name)])

    def expire(self, resource: str, keys: Iterable[str]) -> int:
        """Delete several objects, each given as `namespace/name`, at one shared revision."""
        table = self.table(resource)
        doomed = sorted(set(keys))
        if missing := [key for key in doomed if key not in table.objects]:
            raise KeyError(f"no {resource} named {', '.join(missing)}")
        revision = table.domain.advance()
        for key in doomed:
            table.remove(key, revision)
        return revision

    def get(self, resource: str, name: str, /, namespace: str = "default") -> dict[str, Any] | None:
        """An object's current state, without apiVersion and kind."""
        stored = self.table(resource).objects.get(key_of(self._scope(resource, namespace), name))
        if stored is None:
            return None
        manifest = stored.decode()
        if version := self.resolve(resource).format_revision(stored.revision):
            manifest["metadata"]["resourceVersion"] = version
        return manifest

    def history(self, resource: str, after: int = 0) -> list[Change]:
        """Every change above a revision, whatever clients were told and whatever was compacted."""
        return self.table(resource).changes_after(after)

    def state(self, resource: str, at: int | None = None) -> dict[str, Stored]:
        """The objects by key, now or as of a revision."""
        table = self.table(resource)
        return {s.key: s for s in table.scan(table.domain.revision if at is None else at)}

    def compact(self, resource: str | None = None, *, forget: bool = False) -> None:
        """Answer 410 for every revision before the current one. Open watches carry on.

        `forget` also frees the true history, which a long run cannot afford to keep.
        """
        for table in [self.table(resource)] if resource else self._tables.values():
            table.compacted = table.domain.revision
            if forget:
                table.history.clear()

    @property
    def types(self) -> list[ResourceType]:
        return list(self._types.values())

    def resolve(self, resource: str) -> ResourceType:
        if resource in self._types:
            return self._types[resource]
        found = [candidate for candidate in self._types.values() if candidate.plural == resource]
        if len(found) != 1:
            raise KeyError(f"resource {resource!r} is {'ambiguous' if found else 'not installed'}")
        return found[0]

    def table(self, resource: str) -> Table:
        return self._tables[self.resolve(resource).name]

    def install(self, resource: ResourceType) -> None:
        if resource.name in self._types:
            raise ValueError(f"resource {resource.name!r} is already installed")
        if resource.stored_as:
            table = self.table(resource.stored_as)
        else:
            table = Table(self._domain(resource))
            # A watch cache knows nothing from before it started.
            table.compacted = table.domain.revision
        self._types[resource.name] = resource
        self._tables[resource.name] = table
        for version in resource.versions:
            self._register(resource, version)

    def uninstall(self, resource: str) -> None:
        """Remove a resource as deleting a CRD does: its objects go, then its watches end.

        Its history goes with it.
        """
        removed, table = self.resolve(resource), self.table(resource)
        if not removed.stored_as:
            for key in list(table.objects):
                table.remove(key, table.domain.advance())
        for watcher in table.watchers:
            watcher.close()
        del self._types[removed.name], self._tables[removed.name]
        served = {v for other in self.types if other.group == removed.group for v in other.versions}
        for version in removed.versions:
            if version not in served:
                self.delete(API_SERVICES.name, f"{version}.{removed.group}")

    def _domain(self, resource: ResourceType) -> Domain:
        name = resource.domain or (resource.group if resource.aggregated else None)
        return self._domains.setdefault(name, Domain(_DOMAIN_SPACING * len(self._domains)))

    def _register(self, resource: ResourceType, version: str) -> None:
        """Write the APIService that says who serves this version of the resource's group."""
        name = f"{version}.{resource.group}"
        if self.get(API_SERVICES.name, name):
            return
        spec: dict[str, Any] = {"version": version}
        if resource.group:
            spec["group"] = resource.group
        if resource.aggregated:
            spec["service"] = {"namespace": "kube-system", "name": resource.plural, "port": 443}
        status = {"conditions": [{"type": "Available", "status": "True"}]}
        self.apply(API_SERVICES.name, name, spec=spec, status=status)

    def _scope(self, resource: str, namespace: str | None) -> str:
        return (namespace or "default") if self.resolve(resource).namespaced else ""
