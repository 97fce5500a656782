"""Which source answers a request: one that runs, a new one, or none that is allowed."""

import asyncio
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from muxd.config import Config
from muxd.core.events import Reason, State
from muxd.core.log import History
from muxd.core.resource import Resource
from muxd.core.selectors import LabelSelector
from muxd.hub.capacity import Capacity
from muxd.hub.errors import Denied, HubError, Invalid, NotFound, Unavailable, Unshared
from muxd.hub.runner import Runner
from muxd.hub.watched import WatchedRunner
from muxd.upstream.client import Client
from muxd.upstream.collection import Collection, Scope
from muxd.upstream.decode import Garbage
from muxd.upstream.discovery import Discovery, ResolveError, UnknownResource
from muxd.upstream.errors import UpstreamError
from muxd.upstream.pacing import Budget

log = logging.getLogger(__name__)

# How long to remember whether muxd may list a resource across all namespaces.
_CONFINEMENT_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Target:
    """What identifies a source."""

    resource: Resource
    spelling: str  # Only it can say which version is meant, until the resource is installed.
    scope: Scope = Scope()  # noqa: RUF009 (it is frozen)


class _Holder:
    """A user that only keeps a source from being idle."""

    def wake(self) -> None: ...

    def review(self) -> None: ...

    def fail(self, error: HubError) -> None: ...


class Sources:
    def __init__(self, client: Client, config: Config) -> None:
        self._client = client
        self.discovery = Discovery(client)
        self._config = config
        self.history = History(config.history_bytes)
        self._budget = Budget(config.proof_rate)
        self._restored_from = 0
        self._backfills = asyncio.Semaphore(config.max_backfills)
        self._runners: dict[str, list[WatchedRunner]] = {}
        self.views: dict[str, Runner] = {}  # By resource.
        self._confined: dict[str, tuple[bool, float]] = {}  # By resource, with an expiry.
        self._capacity = Capacity(self._watched, config)
        self._local: dict[str, float] = {}  # Resources known not to be aggregated, until when.
        self.configured: list[Target] = []
        self.cluster: str | None = None  # Known once anything has been resolved.

    def __iter__(self) -> Iterator[Runner]:
        return iter([*self._watched(), *self.views.values()])

    def _watched(self) -> list[WatchedRunner]:
        return [runner for runners in self._runners.values() for runner in runners]

    async def configure(self) -> None:
        """Resolve the configured sources. Until then, nothing is known to be allowed."""
        targets = []
        for entry in self._config.sources:
            target = await self.resolve(entry.resource, may_be_missing=True)
            namespaces = entry.namespaces if target.resource.namespaced else ()
            targets += [replace(target, scope=Scope(ns, entry.labels)) for ns in namespaces or [""]]
        self.configured = targets

    async def resolve(self, spelling: str | Resource, *, may_be_missing: bool) -> Target:
        if self.cluster is None:
            self.cluster = await self.discovery.cluster_id()
        if isinstance(spelling, Resource):
            return Target(spelling, spelling.name)
        if view := self._view(spelling):
            return Target(view, view.name)
        try:
            return Target(await self.discovery.resolve(spelling), spelling.lower())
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
        scopes = [t.scope for t in self.configured if t.resource.storage == resource.storage]
        if scope := next((s for s in scopes if s.covers(namespace, labels)), None):
            return scope
        if scopes:
            have = " and".join(map(str, scopes))
            raise Denied(f"muxd is configured to watch {resource.name} only{have}")
        if not self._config.on_demand:
            raise Denied(f"{resource.name} is not among the sources in muxd's configuration")
        return None

    def start_all(self, targets: list[Target]) -> list[Runner]:
        """Acquire them before awaiting anything."""
        runners: list[Runner] = []
        holder = _Holder()  # So that one does not make way for the next.
        try:
            for target in targets:
                runners.append(self.start(target))
                runners[-1].acquire(holder)
        finally:
            # Later, so that a source which holds nothing is not stopped between two users.
            for runner in set(runners):
                asyncio.get_running_loop().call_soon(runner.release, holder)
        return runners

    def start(self, target: Target) -> Runner:
        """The source, started if need be. Acquire it before awaiting anything."""
        view = self.views.get(target.resource.name)
        if target.resource.derived or (view and not target.resource.version):
            if view is None or view.resource != target.resource:
                raise Unavailable(f"{target.resource.name} has just been defined anew")
            return view
        if runner := self._find(target):
            return runner
        # The operator's own sources are never refused.
        limited = not any(t.resource.name == target.resource.name for t in self.configured)
        if limited:
            self._capacity.require_room(f"{target.resource.name}{target.scope}")
        runner = WatchedRunner(
            Collection(self._client, target.resource, target.scope),
            target.spelling,
            discovery=self.discovery,
            history=self.history,
            budget=self._budget,
            backfills=self._backfills,
            config=self._config,
            on_stop=self._forget,
            restored_from=self._restored_from,
            on_mismatch=self._mismatched,
            require_memory=self._capacity.require_memory if limited else None,
        )
        self._runners.setdefault(target.resource.name, []).append(runner)
        return runner

    def adopt(self, view: Runner) -> None:
        """Serve a view under its name. Whoever was waiting for that name is sent to ask again."""
        name = view.resource.name
        for runner in (*self._runners.get(name, ()), self.views.get(name)):
            if runner:
                runner.stop(Unavailable(f"{name} has just been defined as a view"))
        self.views[name] = view

    def _view(self, spelling: str) -> Resource | None:
        name, _, qualifier = spelling.lower().partition(".")
        found = [
            view
            for view in (runner.resource for runner in self.views.values())
            if name in (view.plural, view.kind.lower())
            if qualifier in ("", view.group, f"{view.version}.{view.group}")
        ]
        # Without its group, a name means a real resource first.
        if not found or (not qualifier and self.discovery.knows(spelling)):
            return None
        if len(found) > 1:
            raise Invalid(
                f"{name!r} is ambiguous: it could be {' or '.join(v.name for v in found)}"
            )
        return found[0]

    async def stop(self) -> None:
        runners = list(self)
        for runner in runners:
            runner.stop()
        await asyncio.gather(*(runner.task for runner in runners), return_exceptions=True)

    def _find(self, target: Target) -> WatchedRunner | None:
        for runner in self._runners.get(target.resource.name, ()):
            have, want = runner.resource.version, target.resource.version
            same = have == want if have and want else runner.spelling == target.spelling
            if same and runner.scope == target.scope:
                return runner
        return None

    def _mismatched(self, witness: WatchedRunner, reason: Reason, why: str) -> None:
        """After a restore, its whole domain starts over. Other sources check for themselves."""
        log.warning("%s: rebuilding, because %s", witness.source.name, why)
        self.cluster = None  # It may be another cluster altogether.
        self._restored_from = max(self._restored_from, witness.source.head)
        restored = reason is Reason.RESTORED
        domain = list(witness.source.domain.members) if restored else [witness.source]
        for runner in self._watched():
            if runner.source in domain:
                runner.start_over(reason, why)
            else:
                runner.auditor.request()

    def _forget(self, runner: WatchedRunner) -> None:
        name = runner.resource.name
        if runner in self._runners.get(name, ()):
            self._runners[name].remove(runner)
            if not self._runners[name]:
                del self._runners[name]
            if runner.health.state is State.FORBIDDEN and not runner.scope.namespace:
                self._remember(name, confined=True)

    async def _require_shareable(self, resource: Resource) -> None:
        """An aggregated API may show each caller something else, which no review can tell."""
        if self._local.get(resource.name, 0) > time.monotonic():
            return
        # What a missing resource will be is not known either.
        if not resource.version or await self.discovery.is_aggregated(resource) is not False:
            raise Unshared(
                f"{resource.name} may be an aggregated API, whose answers can depend on the "
                "caller: muxd shares one only if its configuration lists it"
            )
        self._local[resource.name] = time.monotonic() + _CONFINEMENT_SECONDS

    async def _is_confined(self, target: Target, namespace: str) -> bool:
        resource = target.resource
        if self._find(replace(target, scope=Scope(namespace))):
            return True
        wide = self._find(target)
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
