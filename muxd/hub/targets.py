"""Which source may answer a request: what a name means, and how widely muxd may watch it."""

import time
from dataclasses import replace

from muxd.api.errors import Denied, Invalid, NotFound, Unshared
from muxd.api.events import State
from muxd.api.resource import Resource, Scope
from muxd.api.selectors import LabelSelector
from muxd.api.upstream import Garbage, UpstreamError
from muxd.config import Config
from muxd.hub.sources import Sources, Target
from muxd.hub.watched import WatchedRunner
from muxd.kube.client import Client
from muxd.kube.collection import Collection
from muxd.kube.discovery import ResolveError, UnknownResource

# How long to remember whether muxd may list a resource across all namespaces.
_CONFINEMENT_SECONDS = 60.0


class Targets:
    def __init__(self, sources: Sources, client: Client, config: Config) -> None:
        self._sources = sources
        self._discovery = sources.discovery
        self._client = client
        self._config = config
        self._confined: dict[str, tuple[bool, float]] = {}  # By resource, with an expiry.
        self._local: dict[str, float] = {}  # Resources known not to be aggregated, until when.
        sources.on_stop = self._stopped

    async def configure(self) -> None:
        """Resolve the configured sources. Until then, nothing is known to be allowed."""
        targets = []
        for entry in self._config.sources:
            target = await self.resolve(entry.resource, may_be_missing=True)
            namespaces = entry.namespaces if target.resource.namespaced else ()
            targets += [replace(target, scope=Scope(ns, entry.labels)) for ns in namespaces or [""]]
        self._sources.configured = targets

    async def resolve(self, spelling: str | Resource, *, may_be_missing: bool) -> Target:
        await self._sources.cluster.identify(idle=self._sources.idle)
        if isinstance(spelling, Resource):
            return Target(spelling, spelling.name)
        if view := self._view(spelling):
            return Target(view, view.name)
        try:
            return Target(await self._discovery.resolve(spelling), spelling.lower())
        except UnknownResource as error:
            if view := self._view(spelling):  # It was registered during the search.
                return Target(view, view.name)
            if may_be_missing and error.placeholder:
                return Target(error.placeholder, spelling.lower())
            raise NotFound(str(error)) from None
        except ResolveError as error:
            raise Invalid(str(error)) from None

    async def narrow(self, target: Target, namespace: str, labels: LabelSelector) -> Target:
        """The source that answers a request in full: the widest that muxd may have."""
        if target.resource.derived:
            return target
        if scope := self.configured_scope(target.resource, namespace, labels):
            return replace(target, scope=scope)
        if self._config.auth == "kubernetes":
            await self._require_shareable(target.resource)
        if namespace and await self._is_confined(target, namespace):
            return replace(target, scope=Scope(namespace))
        return target

    def configured_scope(
        self, resource: Resource, namespace: str, labels: LabelSelector
    ) -> Scope | None:
        """The configured source that covers a request. None leaves it to one on demand."""
        scopes = [
            t.scope for t in self._sources.configured if t.resource.storage == resource.storage
        ]
        if scope := next((s for s in scopes if s.covers(namespace, labels)), None):
            return scope
        if scopes:
            have = " and".join(map(str, scopes))
            raise Denied(f"muxd is configured to watch {resource.name} only{have}")
        if not self._config.on_demand:
            raise Denied(f"{resource.name} is not among the sources in muxd's configuration")
        return None

    def _view(self, spelling: str) -> Resource | None:
        name, _, qualifier = spelling.lower().partition(".")
        found = [
            view
            for view in (runner.resource for runner in self._sources.views.values())
            if name in (view.plural, view.kind.lower())
            if qualifier in ("", view.group, f"{view.version}.{view.group}")
        ]
        # Without its group, a name means a real resource first.
        if not found or (not qualifier and self._discovery.knows(spelling)):
            return None
        if len(found) > 1:
            raise Invalid(
                f"{name!r} is ambiguous: it could be {' or '.join(v.name for v in found)}"
            )
        return found[0]

    async def _require_shareable(self, resource: Resource) -> None:
        """An aggregated API may show each caller something else, which no review can tell."""
        if self._local.get(resource.name, 0) > time.monotonic():
            return
        # What a missing resource will be is not known either.
        if not resource.version or await self._discovery.is_aggregated(resource) is not False:
            raise Unshared(
                f"{resource.name} may be an aggregated API, whose answers can depend on the "
                "caller: muxd shares one only if its configuration lists it"
            )
        self._local[resource.name] = time.monotonic() + _CONFINEMENT_SECONDS

    async def _is_confined(self, target: Target, namespace: str) -> bool:
        resource = target.resource
        if self._sources.find(replace(target, scope=Scope(namespace))):
            return True
        wide = self._sources.find(target)
        if wide and (wide.source.serving or wide.health.state is State.FORBIDDEN):
            return not wide.source.serving
        confined, expiry = self._confined.get(resource.name, (False, 0))
        if expiry > time.monotonic():
            return confined
        # Authorization comes before routing, so any version will do for a missing resource.
        probe = replace(resource, version=resource.version or "v1")
        try:
            await Collection(self._client, probe, Scope()).revision()
        except Garbage:
            pass  # It may be listed. That it has no revision is for the source to deal with.
        except UpstreamError as error:
            if error.status not in (403, 404):
                raise
            return self._remember(resource.name, confined=error.status == 403)
        return self._remember(resource.name, confined=False)

    def _remember(self, name: str, *, confined: bool) -> bool:
        now = time.monotonic()
        self._confined = {n: known for n, known in self._confined.items() if known[1] > now}
        self._confined[name] = confined, now + _CONFINEMENT_SECONDS
        return confined

    def _stopped(self, runner: WatchedRunner) -> None:
        if runner.health.state is State.FORBIDDEN and not runner.scope.namespace:
            self._remember(runner.resource.name, confined=True)
