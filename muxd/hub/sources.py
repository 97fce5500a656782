"""The sources that are running, started on first use and within muxd's capacity."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from muxd.api.errors import HubError, Unavailable
from muxd.api.events import Reason
from muxd.api.resource import Resource, Scope
from muxd.config import Config
from muxd.core.log import History
from muxd.hub.capacity import Capacity
from muxd.hub.runner import Runner
from muxd.hub.watched import Commons, WatchedRunner
from muxd.kube.client import Client
from muxd.kube.collection import Collection
from muxd.kube.discovery import Discovery
from muxd.upstream.cluster import Cluster
from muxd.upstream.pacing import Budget

log = logging.getLogger(__name__)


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
    def __init__(self, client: Client, config: Config, on_cluster: Callable[[str], None]) -> None:
        self._client = client
        self.discovery = Discovery(client)
        self.cluster = Cluster(self.discovery, self._cluster_changed)
        self._on_cluster = on_cluster
        self.history = History(config.history_bytes)
        self._commons = Commons(
            config=config,
            discovery=self.discovery,
            cluster=self.cluster,
            history=self.history,
            budget=Budget(config.proof_rate),
            backfills=asyncio.Semaphore(config.max_backfills),
            on_stop=self._forget,
            on_mismatch=self._mismatched,
        )
        self._runners: dict[str, list[WatchedRunner]] = {}
        self.views: dict[str, Runner] = {}  # By resource.
        self._capacity = Capacity(self._watched, config)
        self.on_stop: Callable[[WatchedRunner], None] = lambda _: None
        self.configured: list[Target] = []

    def __iter__(self) -> Iterator[Runner]:
        return iter([*self._watched(), *self.views.values()])

    @property
    def idle(self) -> bool:
        return not self._runners

    def _watched(self) -> list[WatchedRunner]:
        return [runner for runners in self._runners.values() for runner in runners]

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
        if runner := self.find(target):
            return runner
        # The operator's own sources are never refused.
        limited = not any(t.resource.name == target.resource.name for t in self.configured)
        if limited:
            self._capacity.require_room(f"{target.resource.name}{target.scope}")
        runner = WatchedRunner(
            Collection(self._client, target.resource, target.scope),
            target.spelling,
            self._commons,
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

    async def stop(self) -> None:
        runners = list(self)
        for runner in runners:
            runner.stop()
        await asyncio.gather(*(runner.task for runner in runners), return_exceptions=True)

    def find(self, target: Target) -> WatchedRunner | None:
        for runner in self._runners.get(target.resource.name, ()):
            have, want = runner.resource.version, target.resource.version
            same = have == want if have and want else runner.spelling == target.spelling
            if same and runner.scope == target.scope:
                return runner
        return None

    def _mismatched(self, witness: WatchedRunner, reason: Reason, why: str) -> None:
        """After a restore, its whole domain starts over. Other sources check for themselves."""
        log.warning("%s: rebuilding, because %s", witness.source.name, why)
        self.cluster.doubt(broken=True)
        self._commons.restored_from = max(self._commons.restored_from, witness.source.head)
        restored = reason is Reason.RESTORED
        domain = list(witness.source.domain.members) if restored else [witness.source]
        for runner in self._watched():
            if runner.source in domain:
                runner.start_over(reason, why)
            else:
                runner.auditor.request()

    def _cluster_changed(self, replaced: bool) -> None:
        if replaced:
            why = "the API server's address leads to another cluster"
            log.warning("rebuilding every source, because %s", why)
            for runner in self._watched():
                self._commons.restored_from = max(self._commons.restored_from, runner.source.head)
                # One that is polled, or has nothing yet, is put right by its next list.
                if runner.source.epoch and not runner.source.polled:
                    runner.start_over(Reason.CLUSTER, why)
        self._on_cluster(self.cluster.uid)

    def _forget(self, runner: WatchedRunner) -> None:
        name = runner.resource.name
        if runner in self._runners.get(name, ()):
            self._runners[name].remove(runner)
            if not self._runners[name]:
                del self._runners[name]
            self.on_stop(runner)
