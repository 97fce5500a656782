"""Asks upstream for proofs of one source, only while someone waits, once for all who wait."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from muxd.core.need import Need, Want
from muxd.core.source import Contradiction, Source
from muxd.upstream.errors import UpstreamError
from muxd.upstream.pacing import Backoff, Budget, FreshRead
from muxd.upstream.reflector import Reflector

# A list costs upstream about 20 µs an object, so this pace takes about a tenth of a core.
_MIN_INTERVAL = 0.1
_INTERVAL_PER_OBJECT = 0.0002
# At this size the pace is a second, which is what a solicited bookmark takes.
_LARGE = 5000
# How long lists may differ, with nothing arriving, before the watch is reopened. It doubles,
# or a stream that is merely slow would be cut every time.
_PATIENCE = 4.0
# A snapshot that has waited this long is worth resetting the source's other subscribers.
_RELIST_AFTER = 10.0


class Waiter(Protocol):
    def needs_of(self, source: Source) -> Iterable[Need]: ...

    def blocked_for(self, source: Source) -> float: ...

    def not_reached(self, source: Source, current: int) -> None:
        """What it needs is beyond the cluster's current revision."""


class Prover:
    def __init__(
        self, reflector: Reflector, budget: Budget, *, lists: bool, on_change: Callable[[], None]
    ) -> None:
        self._reflector = reflector
        self._source = reflector.source
        self._budget = budget
        self._lists = lists
        self._on_change = on_change
        self.waiters: set[Waiter] = set()
        self.requests: Counter[str] = Counter()
        self.cause = ""  # Why the last attempt proved nothing.
        self.current_revision = FreshRead(self._read_revision)
        self._wake = asyncio.Event()
        self._not_before = 0.0
        self._bookmarkless_until = 0.0
        self._behind_since: float | None = None
        self._behind_at = 0
        self._patience = _PATIENCE

    def wake(self) -> None:
        """There is a new need, or the source has moved."""
        self._wake.set()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            self._wake.clear()
            if not self._unmet():
                self._behind_since, self.cause = None, ""
                await self._wake.wait()
            elif (pause := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            else:
                try:
                    await self._attend()
                    backoff.reset()
                except Contradiction as contradiction:
                    self._reflector.contradicted(contradiction)
                except UpstreamError as error:
                    self.cause = str(error)
                    await backoff.wait(error.retry_after)

    def _unmet(self) -> list[tuple[Waiter, Need]]:
        if not self._source.serving or self._source.polled:
            return []
        return [
            (waiter, need)
            for waiter in self.waiters
            for need in waiter.needs_of(self._source)
            if need.revision and not need.met and self._can_help(need)
        ]

    def _can_help(self, need: Need) -> bool:
        if need.want is not Want.CERTAIN or need.revision > self._source.head:
            return True
        # Certainty is only permission to rely on lists.
        return self._lists and need.revision > self._source.compacted

    async def _attend(self) -> None:
        await self._budget.spend()
        # Only a read that begins after a need arose can show that need to be impossible.
        unmet, source = self._unmet(), self._source
        frontier = any(need.want in (Want.FRONTIER, Want.SNAPSHOT) for _, need in unmet)
        certain = {need.revision for _, need in unmet if need.want is Want.CERTAIN}
        certain = {revision for revision in certain if revision <= source.head and self._lists}
        bookmarks = time.monotonic() >= self._bookmarkless_until
        # One bookmark settles every resumed subscriber, where each would need its own list.
        prefer_bookmark = bookmarks and (len(source.store) > _LARGE or len(certain) > 3)

        if frontier or certain:
            if not self._lists or prefer_bookmark:
                await self._prove_by_bookmark(unmet, possible=bookmarks)
            elif frontier:
                await self._prove_by_list(unmet)
            if certain and not prefer_bookmark:
                await self._prove_exactly(min(certain))
        elif unmet:
            self._judge(unmet, await self.current_revision())

    async def _prove_by_list(self, unmet: list[tuple[Waiter, Need]]) -> None:
        stream = self._source.stream
        matched, revision = await self._compare("list", 0)
        self._judge(unmet, revision)
        if not matched:
            self._relist_if(lambda waiter: waiter.blocked_for(self._source) > _RELIST_AFTER)
            await self._wait_for_stream(stream)

    async def _prove_exactly(self, revision: int) -> None:
        if self._source.is_certain(revision):
            return
        await asyncio.sleep(self._not_before - time.monotonic())
        stream = self._source.stream
        try:
            matched, _ = await self._compare("exact", revision)
        except UpstreamError as error:
            if error.status not in (400, 410, 422):
                raise
            self._source.compacted = max(self._source.compacted, revision)
            self._on_change()
        else:
            if not matched:
                await self._wait_for_stream(stream)

    async def _prove_by_bookmark(self, unmet: list[tuple[Waiter, Need]], *, possible: bool) -> None:
        source = self._source
        if possible or any(need.revision > source.head for _, need in unmet):
            # The read also brings upstream's watch cache, and so its next bookmark, up to date.
            current = await self.current_revision()
            self._judge(unmet, current)
            if not self._unmet() or source.stream >= current:
                return
        if possible:
            self.requests["bookmark"] += 1
            self.cause = self.cause or "the API server has not sent the bookmark that was asked for"
            answered = await self._reflector.follower.solicit(current)
            if answered:
                self.cause = ""
            elif answered is None:
                self._relist_if(lambda waiter: waiter.blocked_for(source) > _RELIST_AFTER)
                self._not_before = time.monotonic() + 1
            else:
                self._bookmarkless_until = time.monotonic() + (300 if self._lists else 10)
                if not self._lists:
                    self.cause = "it sends no bookmarks, so --proofs=stream cannot order it"
        else:
            self._relist_if(lambda _: True)
            self._not_before = time.monotonic() + 1

    async def _compare(self, kind: str, exactly: int) -> tuple[bool, int]:
        self.requests[kind] += 1
        source, started = self._source, time.monotonic()
        self._not_before = started + max(_MIN_INTERVAL, len(source.store) * _INTERVAL_PER_OBJECT)
        listed, revision = await self._reflector.collection.identities(exactly=exactly)
        if matched := source.compare(listed, revision):
            self._behind_since, self.cause = None, ""
        else:
            self.cause = "the API server has changes that its watch has not delivered"
        return matched, revision

    async def _read_revision(self) -> int:
        self.requests["revision"] += 1
        epoch = self._source.epoch
        revision = await self._reflector.collection.revision()
        if self._source.epoch == epoch:
            self._source.head = max(self._source.head, revision)
        return revision

    def _judge(self, unmet: list[tuple[Waiter, Need]], current: int) -> None:
        for waiter in {waiter for waiter, need in unmet if need.revision > current}:
            if waiter in self.waiters:
                waiter.not_reached(self._source, current)

    def _relist_if(self, worth_it: Callable[[Waiter], bool]) -> None:
        floors = [
            need.revision
            for waiter, need in self._unmet()
            if need.want is Want.SNAPSHOT
            and need.revision <= self._source.head
            and worth_it(waiter)
        ]
        if floors and not self._reflector.health.failing:
            # At exactly that revision: a later one would leave the other sources behind in turn.
            self._reflector.relist(max(floors), "a snapshot needed more than could be proved")

    async def _wait_for_stream(self, stream: int) -> None:
        """The missing events should be on their way. Another list is useless until they come."""
        source, now = self._source, time.monotonic()
        if self._behind_since is None or stream != self._behind_at:
            self._behind_since, self._behind_at, self._patience = now, stream, _PATIENCE
        elif now - self._behind_since > self._patience:
            self._behind_since, self._patience = now, min(self._patience * 2, 60)
            self._reflector.follower.interrupt()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                while source.stream == stream and self._unmet():
                    self._wake.clear()
                    await self._wake.wait()
