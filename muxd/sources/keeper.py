"""Keeps the state directory up to date with a cluster's sources. Nothing waits for it."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from muxd.aio.slices import Share
from muxd.aio.tasks import now
from muxd.api.facts import Facts
from muxd.api.store import DiskError, StoreStatus
from muxd.core.cluster import Cluster
from muxd.core.domain import Domain
from muxd.core.journal import Disk, Journal, Stored
from muxd.core.machine import Backoff
from muxd.core.source import Source

log = logging.getLogger(__name__)

_INTERVAL = 0.5
# With nothing else to write, the time is written this often, for --max-stale to count from.
_HEARTBEAT = 5.0
_KIND, _KEY = "store", "origin"
# Starts a source from what was stored, given how long it has been out of touch.
Revive = Callable[[Stored, float], Source]


class _Origin(msgspec.Struct):
    uid: str = ""
    authority: bytes = b""
    restored_from: int = 0
    time: float = 0


class Keeper:
    def __init__(
        self, disk: Disk, cluster: Cluster, facts: Facts, share: Share, *, secrets: bool
    ) -> None:
        self._share = share
        self._disk, self._cluster, self._facts = disk, cluster, facts
        saved = disk.read()
        self._journal = Journal(facts, saved.sources, secrets=secrets)
        self._origin = msgspec.json.decode(saved.facts.get((_KIND, _KEY), b"{}"), type=_Origin)
        self._stored = saved.sources
        self._writing = asyncio.Lock()
        self._current_at: float | None = None
        self._written_at = -_HEARTBEAT
        self._failures, self._trouble, self._found = int(bool(disk.found)), "", ""
        if not saved.whole:
            self._journal.lost()
        if disk.found:
            self._discard(disk.found)
        elif len({self._origin.authority, disk.authority} - {b""}) > 1:
            # The UID would tell, but cannot be read while the API server is away.
            self._discard("it is from an API server with another certificate authority")
        elif saved.facts:
            for key, value in saved.facts.items():
                facts.put(*key, value)
            facts.take(everything=True)  # So that one that is dropped from now on leaves the disk.
            cluster.remember(self._origin.uid, self._origin.restored_from)

    @property
    def has_state(self) -> bool:
        return bool(self._origin.time)

    @property
    def status(self) -> StoreStatus:
        age = None if self._current_at is None else now() - self._current_at
        disk = self._disk
        return StoreStatus(
            disk.directory, disk.size, age, self._failures, self._trouble, self._found
        )

    def restore(self, revive: Revive) -> None:
        if self._origin.uid not in ("", self._cluster.uid):
            self._discard("it is from another cluster")
        stored, self._stored, domains = self._stored, [], dict[int, Domain]()
        for each in stored:
            standing = each.standing
            away = max(0, self._disk.clock() - (standing.failing_since or self._origin.time))
            if self._journal.accepts(standing, self._cluster.rules):
                self._journal.restored(source := revive(each, away), each)
                domains.setdefault(standing.domain, source.domain).absorb(source.domain)
        if count := len(self._cluster.trackers):
            log.info("%s: %d sources restored", self._disk.directory, count)

    async def run(self) -> None:
        backoff = Backoff(self._cluster.rules.chance)
        while True:
            began = now()
            if await self.flush():
                backoff.reset()
                await asyncio.sleep(began + _INTERVAL - now())
            else:  # Each try writes everything.
                await asyncio.sleep(max(_INTERVAL, backoff.delay(), 10 * (now() - began)))

    async def flush(self) -> bool:
        async with self._writing:
            cluster, disk, began = self._cluster, self._disk, now()
            authority = disk.authority or self._origin.authority
            origin = _Origin(cluster.uid, authority, cluster.restored_from, disk.clock())
            self._facts.put(_KIND, _KEY, msgspec.json.encode(origin))
            taking = self._journal.take((t.source for t in cluster.trackers), origin.time - began)
            due = began >= self._written_at + min(_HEARTBEAT, cluster.rules.max_stale / 10)
            try:
                batch = await self._share.run(taking)
                news = batch.dropped or batch.entries or batch.facts.keys() - {(_KIND, _KEY)}
                if due or news or batch.whole:
                    await disk.write(batch)
                    self._written_at = began
            except DiskError as error:
                self._journal.lost()
                self._failed(str(error))
                return False
            except BaseException:
                self._journal.lost()
                raise
            if self._trouble:
                log.info("%s: it is being written again", disk.directory)
            self._current_at, self._trouble = began, ""
            return True

    def _discard(self, why: str) -> None:
        log.warning("%s: starting without the store, because %s", self._disk.directory, why)
        self._stored, self._origin, self._found = [], _Origin(), why
        self._journal.lost()

    def _failed(self, why: str) -> None:
        if why != self._trouble:
            log.warning("%s: cannot write, so serving from memory: %s", self._disk.directory, why)
        self._failures, self._trouble = self._failures + 1, why
