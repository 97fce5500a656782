"""Extends a source's log backwards from the API server's own history, for those who resume there.

A temporary source starts from a list at exactly the revision wanted, and follows a watch up to
where the shared log begins. Only that stream can prove the gap complete: a list's blind spot would
span all of it. The changes then join the shared log, so one backfill serves every later place too.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator

from muxd.api.upstream import Bookmark, UpstreamError
from muxd.core.log import History
from muxd.core.need import Want
from muxd.core.source import Contradiction, Source
from muxd.upstream.follower import SOLICITING_SECONDS
from muxd.upstream.prover import Waiter
from muxd.upstream.reflector import Reflector

log = logging.getLogger(__name__)

# Past this, the wait for a turn included, a new snapshot serves a subscriber better.
_SECONDS = 8.0
_PAUSE_SECONDS = 5.0


class Backfiller:
    def __init__(
        self,
        reflector: Reflector,
        waiters: Collection[Waiter],
        turns: asyncio.Semaphore,
        max_bytes: int,
        on_change: Callable[[], None],
    ) -> None:
        self._reflector = reflector
        self._source = reflector.source
        self._waiters = waiters
        self._turns = turns
        self._max_bytes = max_bytes
        self._on_change = on_change
        self._wake = asyncio.Event()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        source = self._source
        while True:
            await self._wake.wait()
            self._wake.clear()
            while revision := self._oldest_wanted():
                epoch = source.epoch
                try:
                    async with asyncio.timeout(_SECONDS), self._turns:
                        with self._temporary_source() as gap:
                            await self._attempt(gap, revision)
                    self._on_change()
                except (TimeoutError, UpstreamError, Contradiction) as error:
                    log.info("%s: cannot backfill: %s", source.name, str(error) or "it is too slow")
                    await self._turn_away(epoch)

    async def _turn_away(self, epoch: int) -> None:
        """Reset those who are waiting, and any who come soon after."""
        source = self._source
        before = source.recoverable_after
        if source.epoch == epoch:
            source.recoverable_after = source.log.start
            self._on_change()
            await asyncio.sleep(_PAUSE_SECONDS)
        if source.epoch == epoch:
            source.recoverable_after = before

    def _oldest_wanted(self) -> int:
        source = self._source
        needs = (need for waiter in self._waiters for need in waiter.needs_of(source))
        wanted = (need.revision for need in needs if need.want is Want.HISTORY and not need.met)
        return min(filter(source.may_recover, wanted), default=0)

    @contextlib.contextmanager
    def _temporary_source(self) -> Iterator[Source]:
        gap = Source(self._source.name, self._source.storage, History(self._max_bytes))
        gap.shared = self._source.shared
        try:
            yield gap
        finally:
            gap.load((), 0)  # It is a copy of the resource, in a cycle that may last for minutes.

    async def _attempt(self, gap: Source, revision: int) -> None:
        source = self._source
        epoch, end, compacted = source.epoch, source.log.start, False
        try:
            await self._read_gap(gap, revision, end)
        except UpstreamError as error:
            if error.status != 410:
                raise
            compacted = True  # A later revision may still be there.
        if (source.epoch, source.log.start) != (epoch, end):
            return
        if compacted or gap.log.start > revision:
            source.recoverable_after = max(source.recoverable_after, revision)
        elif gap.identities(end) != source.identities(end):
            raise UpstreamError("its history does not lead to the state that muxd holds")
        else:
            source.log.prepend(list(gap.log.after(revision)), revision)

    async def _read_gap(self, gap: Source, start: int, end: int) -> None:
        collection = self._reflector.collection
        gap.load(*await collection.records(lambda record: record, exactly=start))
        await collection.revision()  # Brings the watch cache, and so its bookmark, up to date.
        async with collection.watch(start, seconds=SOLICITING_SECONDS) as watch:
            while gap.stream < end:
                if not (frames := await watch.read()):
                    raise UpstreamError("its watch ended without a bookmark")
                for frame in frames:
                    if isinstance(frame, UpstreamError):
                        raise frame
                    if isinstance(frame, Bookmark):
                        gap.bookmark(frame.revision)
                    elif frame[1].revision > end:
                        gap.bookmark(end)
                    else:
                        gap.apply(frame[0], frame[1], frame[1].revision)
