"""Asks upstream for proofs of one source, only while someone waits, once for all who wait."""

import asyncio
import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Protocol

from muxd.api.upstream import UpstreamError
from muxd.core.need import Need, Want
from muxd.core.source import Contradiction, Source
from muxd.upstream.audit import Auditor
from muxd.upstream.pacing import Backoff, Budget, FreshRead
from muxd.upstream.reflector import Reflector

# A list costs upstream up to about 20 µs an object, so this pace takes under a tenth of a core.
MIN_INTERVAL = 0.1
INTERVAL_PER_OBJECT = 0.00026
# At this size the pace is about the second that a solicited bookmark takes.
LARGE_SOURCE = 5000
# How long a busy source gets to prove itself, before its watch is reopened for a bookmark.
_GRACE = 0.25
# How often the revision is read again, if need be, while a bookmark is awaited.
_REREAD = 0.3
# How long lists may differ, with nothing arriving, before the watch is reopened. It doubles,
# or a stream that is merely slow would be cut every time.
_PATIENCE = 4.0
# A snapshot that has waited this long is worth resetting the source's other subscribers.
_RELIST_AFTER = 10.0
_NO_BOOKMARKS = "it sends no bookmarks, so --proofs=stream cannot order it"


class Waiter(Protocol):
    def needs_of(self, source: Source) -> Iterable[Need]: ...

    def blocked_for(self, source: Source) -> float: ...

    def not_reached(self, source: Source, current: int) -> None:
        """What it needs is beyond the cluster's current revision."""


Unmet = list[tuple[Waiter, Need]]


class Prover:
    def __init__(
        self,
        reflector: Reflector,
        auditor: Auditor,
        waiters: Collection[Waiter],
        budget: Budget,
        *,
        lists: bool,
        on_change: Callable[[], None],
    ) -> None:
        self._reflector = reflector
        self._source = reflector.source
        self._auditor = auditor
        self._budget = budget
        self._lists = lists
        self._on_change = on_change
        self._waiters = waiters
        self.requests: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)  # That those took.
        self.cause = ""  # Why the last attempt proved nothing.
        self.current_revision = FreshRead(self._read_revision)
        self.read_error: UpstreamError | None = None  # How the last such read failed.
        self._wake = asyncio.Event()
        self._exact_backoff = Backoff()
        self._newest_at_last_bookmark = self._last_read = 0
        self._behind: tuple[int, float, float] | None = None  # The stream, since when, patience.
        # The times before which no proof, exact list, read or bookmark is asked for.
        self._next_proof = self._next_exact = self._next_read = 0.0
        # Events get no bookmarks, and reopening their watch to find that out invites a 410.
        self._next_bookmark = float("inf") if self._source.storage == "events" else 0.0

    def wake(self) -> None:
        """There is a new need, or the source has moved."""
        self._wake.set()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            self._wake.clear()
            if not self._unmet():
                self._behind, self.cause = None, ""
                await self._wake.wait()
            elif (pause := self._next_proof - time.monotonic()) > 0:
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

    def _unmet(self) -> Unmet:
        if not self._source.serving or self._source.polled:
            return []
        return [
            (waiter, need)
            for waiter in self._waiters
            for need in waiter.needs_of(self._source)
            if need.revision and not need.met and self._can_help(need)
        ]

    def _can_help(self, need: Need) -> bool:
        if need.want is Want.HISTORY:
            return False
        if need.want is not Want.CERTAIN or need.revision > self._source.head:
            return True
        # Certainty is only permission to rely on lists.
        return self._lists and need.revision > self._source.compacted

    async def _attend(self) -> None:
        """Make the one attempt that helps most."""
        await self._budget.spend()
        # Only a read that begins after a need arose can show that need to be impossible.
        unmet, source, now = self._unmet(), self._source, time.monotonic()
        frontier = any(need.want in (Want.FRONTIER, Want.SNAPSHOT, Want.READ) for _, need in unmet)
        unknown = any(need.revision > source.head for _, need in unmet)
        certain = self._revisions(unmet, Want.CERTAIN) if self._lists else set()
        # One bookmark settles every resumed subscriber, where each would need its own list.
        prefer_bookmark = not self._lists or len(source.store) > LARGE_SOURCE or len(certain) > 3

        if (frontier or certain) and prefer_bookmark and now >= self._next_bookmark:
            await self._prove_by_bookmark(unmet)
            return
        if frontier and self._lists:
            await self._prove_by_list(unmet)
        elif unknown:
            self._judge(unmet, await self.current_revision())
        elif frontier:
            # Nothing can move the frontier. A list may still show what the state at a revision is.
            self.cause = _NO_BOOKMARKS
            self._relist_if(lambda _: True)
            certain = self._revisions(unmet, Want.READ)
        if certain and now >= self._next_exact:
            await self._prove_exactly(min(certain))
        self._next_proof = max(self._next_proof, now + MIN_INTERVAL)

    def _revisions(self, unmet: Unmet, want: Want) -> set[int]:
        """Those wanted that upstream is known to have reached."""
        return {n.revision for _, n in unmet if n.want is want and n.revision <= self._source.head}

    async def _prove_by_list(self, unmet: Unmet) -> None:
        stream = self._source.stream
        matched, revision = await self._compare("list", 0)
        self._judge(unmet, revision)
        if not matched:
            self._relist_if(self._has_waited_long)
            await self._wait_for_stream(stream)

    async def _prove_exactly(self, revision: int) -> None:
        """Only those who want this revision wait for it, so its failures slow no other proof."""
        source, stream = self._source, self._source.stream
        await asyncio.sleep(self._next_proof - time.monotonic())
        if source.is_certain(revision):
            return
        try:
            matched, _ = await self._compare("exact", revision)
        except UpstreamError as error:
            self.cause = str(error)
            if error.status in (400, 410, 422):
                source.compacted = max(source.compacted, revision)
                self._on_change()
            else:
                self._next_exact = time.monotonic() + self._exact_backoff.delay(error.retry_after)
            return
        self._exact_backoff.reset()
        if not matched:
            await self._wait_for_stream(stream)

    async def _prove_by_bookmark(self, unmet: Unmet) -> None:
        source = self._source
        busy = source.log.newest > max(self._newest_at_last_bookmark, source.log.start)
        self._newest_at_last_bookmark = source.log.newest
        if busy and await self._until(lambda: all(need.met for _, need in unmet), _GRACE):
            return
        # The read also brings upstream's watch cache, and so its next bookmark, up to date.
        current = await self.current_revision()
        self._judge(unmet, current)
        if not self._unmet() or source.stream >= current:
            return
        self.cause = self.cause or "the API server has not sent the bookmark that was asked for"
        self._next_proof = time.monotonic() + 1
        reading = asyncio.create_task(self._keep_cache_current(), name="reads for a bookmark")
        try:
            with self._counting("bookmark"):
                answered = await self._reflector.follower.solicit(current)
        finally:
            reading.cancel()
        match answered:
            case True:
                self.cause = ""
            case False:
                self._next_bookmark = time.monotonic() + (300 if self._lists else 10)
            case None:
                self._relist_if(self._has_waited_long)

    async def _keep_cache_current(self) -> None:
        """So that the bookmark on its way also serves those who have begun to wait since."""
        with contextlib.suppress(UpstreamError):
            while True:
                await asyncio.sleep(_REREAD)
                if any(need.revision > self._last_read for _, need in self._unmet()):
                    await self._budget.spend()
                    await self.current_revision()

    async def _compare(self, kind: str, exactly: int) -> tuple[bool, int]:
        source, started = self._source, time.monotonic()
        self._next_proof = started + max(MIN_INTERVAL, len(source.store) * INTERVAL_PER_OBJECT)
        before = source.epoch, source.frontier
        with self._counting(kind):
            listed, revision = await self._reflector.collection.identities(exactly=exactly)
        if not exactly:
            self._auditor.observe(revision, *before)
        if matched := source.compare(listed, revision, as_proof=self._lists):
            self._behind, self.cause = None, ""
        else:
            self.cause = "the API server has changes that its watch has not delivered"
        return matched, revision

    async def _read_revision(self) -> int:
        if self.read_error and time.monotonic() < self._next_read:
            raise self.read_error.with_traceback(None)
        epoch, frontier = self._source.epoch, self._source.frontier
        try:
            with self._counting("revision"):
                revision = await self._reflector.collection.revision()
        except UpstreamError as error:
            self.read_error, self._next_read = error, time.monotonic() + (error.retry_after or 0)
            raise
        self.read_error, self._last_read = None, revision
        self._reflector.hurry()
        self._auditor.observe(revision, epoch, frontier)
        if self._source.epoch == epoch:
            self._source.head = max(self._source.head, revision)
        return revision

    @contextlib.contextmanager
    def _counting(self, kind: str) -> Iterator[None]:
        self.requests[kind] += 1
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds[kind] += time.monotonic() - started

    def _judge(self, unmet: Unmet, current: int) -> None:
        for waiter in {waiter for waiter, need in unmet if need.revision > current}:
            if waiter in self._waiters:
                waiter.not_reached(self._source, current)

    def _has_waited_long(self, waiter: Waiter) -> bool:
        return waiter.blocked_for(self._source) > _RELIST_AFTER

    def _relist_if(self, worth_it: Callable[[Waiter], bool]) -> None:
        floors = self._revisions([u for u in self._unmet() if worth_it(u[0])], Want.SNAPSHOT)
        if floors and not self._reflector.health.failing:
            # At exactly that revision: a later one would leave the other sources behind in turn.
            self._reflector.relist(max(floors), "a snapshot needed more than could be proved")

    async def _wait_for_stream(self, stream: int) -> None:
        """The missing events should be on their way. Another list is useless until they come."""
        now = time.monotonic()
        if self._behind is None or self._behind[0] != stream:
            self._behind = stream, now, _PATIENCE
        elif now - self._behind[1] > self._behind[2]:
            self._behind = stream, now, min(self._behind[2] * 2, 60)
            self._reflector.follower.interrupt()
            self._auditor.request()
        await self._until(lambda: self._source.stream != stream or not self._unmet(), 1)

    async def _until(self, condition: Callable[[], bool], seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._wake.clear()
                    await self._wake.wait()
        return condition()
