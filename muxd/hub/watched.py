"""A source that is fed from the API server, and that stops some time after its last use."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from muxd.api.errors import Exhausted, HubError, Unavailable
from muxd.api.events import Reason, State
from muxd.api.resource import Resource, Traits
from muxd.config import Config
from muxd.core.log import History
from muxd.core.source import Source
from muxd.hub.runner import Runner, User
from muxd.kube.collection import Collection
from muxd.kube.discovery import Discovery
from muxd.upstream.audit import Auditor
from muxd.upstream.backfill import Backfiller
from muxd.upstream.cluster import Cluster
from muxd.upstream.pacing import Budget
from muxd.upstream.prover import Prover
from muxd.upstream.reflector import Reflector, Superseded


@dataclass(kw_only=True)
class Commons:
    """What all watched sources share."""

    config: Config
    discovery: Discovery
    cluster: Cluster
    history: History
    budget: Budget
    backfills: asyncio.Semaphore
    on_stop: Callable[["WatchedRunner"], None]
    on_mismatch: Callable[["WatchedRunner", Reason, str], None]
    restored_from: int = 0  # Places up to here may be from a history that was replaced.


class WatchedRunner(Runner):
    def __init__(
        self,
        collection: Collection,
        spelling: str,
        commons: Commons,
        *,
        require_memory: Callable[["WatchedRunner"], None] | None,
    ) -> None:
        config, budget, history = commons.config, commons.budget, commons.history
        resource = collection.resource
        super().__init__(Source(f"{resource.name}{collection.scope}", resource.storage, history))
        self.spelling = spelling
        self.scope = collection.scope
        self.auditor = Auditor(
            self.source,
            lambda: self._reflector.collection,
            budget,
            partial(commons.on_mismatch, self),
        )
        self._reflector: Reflector = Reflector(
            self.source,
            self.health,
            collection,
            spelling,
            commons.discovery,
            config,
            self.changed,
            self._listed,
            self._watch_ended,
        )
        self._reflector.restored_from = commons.restored_from
        lists = config.proofs == "all"
        self._prover = Prover(
            self._reflector, self.auditor, self.waiting, budget, lists=lists, on_change=self.changed
        )
        self._backfiller = Backfiller(
            self._reflector,
            self.waiting,
            commons.backfills,
            config.history_bytes // 2,
            self.changed,
        )
        self._cluster = commons.cluster
        self._linger = config.source_linger
        self._on_stop = commons.on_stop
        self._require_memory = require_memory
        self._first_list_bytes = 0
        self.released_at = 0.0
        self._idle: asyncio.TimerHandle | None = None

    @property
    def resource(self) -> Resource:
        return self._reflector.resource

    @property
    def traits(self) -> Traits:
        return self._reflector.traits

    @property
    def cause(self) -> str:
        return self._prover.cause or "the API server has not answered a request for proof"

    @property
    def read_error(self) -> Exception | None:
        return self._prover.read_error

    @property
    def proofs(self) -> Mapping[str, int]:
        return self._prover.requests

    @property
    def proof_seconds(self) -> Mapping[str, float]:
        return self._prover.seconds

    @property
    def bytes(self) -> int:
        return self.source.store.bytes if self.source.epoch else self._first_list_bytes

    @property
    def late_events(self) -> int:
        return self._reflector.late_events

    @property
    def polled_because(self) -> str:
        return self._reflector.polled_because

    async def current_revision(self) -> int:
        return await self._prover.current_revision()

    def start_over(self, reason: Reason, why: str) -> None:
        self._reflector.start_over(reason, why)

    def attend(self) -> None:
        self._prover.wake()
        if self.source.may_recover(self.source.log.start):
            self._backfiller.wake()

    def changed(self) -> None:
        super().changed()
        if not self.health.failing:
            self.auditor.proceed()

    def acquire(self, user: User) -> None:
        super().acquire(user)
        if self._idle:
            self._idle.cancel()

    def release(self, user: User) -> None:
        super().release(user)
        self.released_at = self._loop.time()
        if self.users or self.task.done():
            return
        if self.health.state in (State.MISSING, State.FORBIDDEN) and not self.source.log.start:
            self.stop()  # It holds nothing that the next user could want.
        else:
            self._idle = self._loop.call_later(self._linger, self.stop)

    def stop(self, error: HubError | None = None) -> None:
        self._on_stop(self)  # At once, so that nobody acquires it while it winds down.
        if self._idle:
            self._idle.cancel()
        super().stop(error)

    def _watch_ended(self, broken: bool) -> None:
        self._cluster.doubt(broken=broken)
        if broken and not self._reflector.outdated:
            self.auditor.mark()
            if self.health.failing:  # Otherwise the watch is reopened first.
                self.auditor.proceed()

    def _listed(self, size: int) -> None:
        """Only a first list can be refused. A later one has subscribers to keep."""
        if self._require_memory and not self.source.epoch:
            before, self._first_list_bytes = self._first_list_bytes, size
            if size < 1 << 16 or size >> 16 != before >> 16:  # Each check visits every source.
                self._require_memory(self)

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._reflector.run())
                tasks.create_task(self._prover.run())
                tasks.create_task(self.auditor.run())
                tasks.create_task(self._backfiller.run())
        except* Superseded as group:
            self.stop(Unavailable(str(group.exceptions[0])))
        except* Exhausted as group:
            self.stop(Exhausted(str(group.exceptions[0])))
