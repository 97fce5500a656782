"""One version of one resource, in the representation that a request asked for."""

import asyncio
from typing import Any

import msgspec

from muxd.sim.cluster import Cluster
from muxd.sim.request import Request
from muxd.sim.resources import group_version
from muxd.sim.status import StatusError, no_such_path, object_error, too_large
from muxd.sim.storage import Stored, key_of

_PARTIAL = "PartialObjectMetadata"


class Endpoint:
    def __init__(self, cluster: Cluster, request: Request, *, catch_up_timeout: float) -> None:
        resource = next((r for r in cluster.types if r.name == request.resource), None)
        if (
            resource is None
            or request.version not in resource.versions
            or (request.namespace and not resource.namespaced)
            or (request.name and resource.namespaced and not request.namespace)
            or "/" in request.name
        ):
            raise no_such_path()
        if request.verb not in resource.verbs:
            raise StatusError(
                405,
                f'{request.verb} is not supported on resources of kind "{resource.name}"',
                group=resource.group,
                kind=resource.plural,
            )
        self.resource = resource
        self.table = cluster.table(resource.name)
        self.namespace = request.namespace
        self._catch_up_timeout = catch_up_timeout
        self._partial = _wants_metadata_only(request)
        self._kind = _PARTIAL if self._partial else resource.kind
        self._api_version = (
            "meta.k8s.io/v1" if self._partial else group_version(resource.group, request.version)
        )
        self._type_fields = f'"kind":"{self._kind}","apiVersion":"{self._api_version}",'.encode()

    def find(self, name: str) -> Stored:
        stored = self.table.objects.get(key_of(self.namespace, name))
        if stored is None:
            raise object_error(404, self.resource, name, "not found")
        return stored

    async def catch_up(self, revision: int) -> None:
        """Wait a little for a revision from the future, as a watch cache that might lag does."""
        domain = self.table.domain
        try:
            async with asyncio.timeout(self._catch_up_timeout):
                await domain.reach(revision)
        except TimeoutError:
            raise too_large(revision, domain.revision) from None

    def encode(self, stored: Stored, *, revision: int = 0, typed: bool = True) -> bytes:
        """An object as JSON, stamped with its own revision unless another is given."""
        version = self.resource.format_revision(revision or stored.revision)
        bare = self._partial or stored.content == b"{}"
        return b'{%b"metadata":{%b%b%b' % (
            self._type_fields if typed else b"",
            b'"resourceVersion":"%b",' % version.encode() if version else b"",
            stored.metadata[1:],
            b"}" if bare else b"," + stored.content[1:],
        )

    def encode_list(self, items: list[Stored], revision: int, paging: dict[str, Any]) -> bytes:
        typed = self._partial or self.resource.custom
        return msgspec.json.encode(
            {
                "kind": f"{self._kind}List",
                "apiVersion": self._api_version,
                "metadata": self._metadata(revision) | paging,
                "items": [msgspec.Raw(self.encode(stored, typed=typed)) for stored in items],
            }
        )

    def encode_bookmark(self, revision: int, *, ends_initial_events: bool = False) -> bytes:
        metadata = self._metadata(revision)
        if ends_initial_events:
            metadata["annotations"] = {"k8s.io/initial-events-end": "true"}
        return b'{%b"metadata":%b}' % (self._type_fields, msgspec.json.encode(metadata))

    def _metadata(self, revision: int) -> dict[str, Any]:
        version = self.resource.format_revision(revision)
        return {"resourceVersion": version} if version else {}


def _wants_metadata_only(request: Request) -> bool:
    """Take the first form on offer that the simulator knows. Tables are not among them."""
    partial = f"{_PARTIAL}List" if request.verb == "list" else _PARTIAL
    form = next((f for f in request.accepted_forms() if not f or f.startswith(_PARTIAL)), None)
    if form not in ("", partial):
        raise StatusError(406, f"only JSON, plain or as {partial}, is available here")
    return form == partial
