"""A source that is fed from the API server, and that stops some time after its last use."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from muxd.aio.tasks import FreshRead, first_error, later, now
from muxd.api.errors import HubError
from muxd.api.events import State
from muxd.api.record import Record
from muxd.api.resource import Resource, Scope
from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.cluster import Tracker
from muxd.core.source import Source
from muxd.sources.driver import SourceDriver, SourceLease
from muxd.sources.executor import drive
from muxd.sources.session import ClusterSession

Hook = Callable[["WatchDriver"], None]


class SourceKey(NamedTuple):
    """What identifies a source."""

    resource: Resource
    spelling: str  # Only it can say which version is meant, until the resource is installed.
    scope: Scope = Scope()
    pinned: bool = False  # The operator's own sources are never refused.


class WatchDriver(SourceDriver):
    def __init__(
        self, key: SourceKey, session: ClusterSession, on_stop: Hook, require_memory: Hook
    ) -> None:
        super().__init__(Source(key.resource, key.scope, session.history, self), session)
        self.key = key
        self.released_at = 0.0
        self._tracker = Tracker(session.cluster, self.source, self.waiting.members)
        self._revision = FreshRead(self._read_revision, session.tasks, UpstreamError)
        self._on_stop = on_stop
        self._require_memory = require_memory
        self._first_list_bytes = 0
        self._idle: asyncio.TimerHandle | None = None

    @property
    def cause(self) -> str:
        return self.health.unproved_because or "the API server has not answered a request for proof"

    @property
    def bytes(self) -> int:
        return self.source.cache.store.bytes if self.source.epoch else self._first_list_bytes

    async def current_revision(self) -> int:
        return await self._revision()

    def attend(self) -> None:
        self._tracker.attend()

    def changed(self) -> None:
        super().changed()
        for machine in self._tracker.machines:
            machine.wake()

    def release(self, lease: SourceLease) -> None:
        super().release(lease)
        self.released_at = now()
        if self.leases.members or self.task.done():
            return
        if self._idle:
            self._idle.cancel()
        # One that holds nothing is of no use to the next lease.
        empty = self.health.state in (State.MISSING, State.FORBIDDEN) and not self.source.log.start
        linger = 0 if empty else self._session.config.source_linger
        self._idle = later(linger, self._stop_if_idle)

    def stop(self, error: HubError | None = None) -> None:
        self._on_stop(self)  # At once, so that nobody leases it while it winds down.
        if self._idle:
            self._idle.cancel()
        super().stop(error)

    def _stop_if_idle(self) -> None:
        if not self.leases.members:
            self.stop()

    def _stopped(self, task: object) -> None:
        self._tracker.close()
        super()._stopped(task)

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for machine in self._tracker.machines:
                    tasks.create_task(drive(machine, self._perform))
        except* HubError as group:
            error = first_error(group)
            assert isinstance(error, HubError)
            self.stop(error)

    async def _perform(self, request: ask.Request, give: ask.Give) -> Answer:
        if isinstance(request, ask.Revision):
            return await self._revision()
        if isinstance(request, ask.Find):
            return await self._session.discovery.find_again(self.source.resource, self.key.spelling)
        self._first_list_bytes = 0
        return await self._session.executor.run(request, self.source, give, self._count)

    async def _read_revision(self) -> int:
        prover = self._tracker.prover
        sent = prover.begin_read(now())
        try:
            revision = await self._session.executor.revision(self.source)
        except UpstreamError as error:
            prover.end_read(sent, error, now())
            raise
        prover.end_read(sent, revision, now())
        return revision

    def _count(self, record: Record) -> Record:
        """Only a first list can be refused. A later one has subscribers to keep."""
        if not (self.source.epoch or self.key.pinned):
            before = self._first_list_bytes
            size = self._first_list_bytes = before + len(record.body)
            if size < 1 << 16 or size >> 16 != before >> 16:  # Each check visits every source.
                self._require_memory(self)
        return record
