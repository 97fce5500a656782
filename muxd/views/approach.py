"""Gets a build's inputs ready for its course, and puts its subscription where that starts."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence

from muxd.api.errors import Unavailable
from muxd.api.events import EventType
from muxd.api.work import pieces
from muxd.core.course import Course, Upset, Way
from muxd.core.cursor import Place
from muxd.core.feed import BATCH_BYTES, EVENT_BYTES, Batch, Notice, ObjectEvent
from muxd.core.need import Need, Want
from muxd.core.reader import Reader
from muxd.core.source import Source
from muxd.hub import ClusterSession, SourceLease, Subscription

# For the history that a replay would like, and then again for what it must have.
_BACKFILL_SECONDS = 10.0


class _Recovery(SourceLease):
    refused = False

    def not_recovered(self, source: Source) -> None:
        self.refused = True
        self.wake()


class Approach:
    def __init__(
        self,
        subscription: Subscription,
        course: Course,
        session: ClusterSession,
        on_status: Callable[[Notice], object],
    ) -> None:
        self._subscription, self._course = subscription, course
        self._session, self._on_status = session, on_status

    async def batches(self) -> AsyncGenerator[Batch, None]:
        """A snapshot, perhaps of the past, and then every change."""
        subscription = self._subscription
        if start := await self._settle():
            feed = subscription.reader.feed
            epochs = feed.epochs
            moments = {source: source.cache.at(start) for source in subscription.drivers}
            found = [
                (lane, await subscription.share.run(lane.select(moments[lane.source])))
                for lane in feed.lanes
            ]
            del moments  # Each keeps every later change.
            while found:
                lane, records = found.pop(0)
                for piece in pieces(records, BATCH_BYTES // EVENT_BYTES):
                    yield Batch([ObjectEvent(EventType.ADDED, lane, record) for record in piece])
                del records
            yield Batch([Notice(type=EventType.SYNCED, revision=start)])
            while True:
                batch = await subscription.next()
                if feed.epochs != epochs:  # The reader goes by those that it first sees.
                    raise Upset
                yield batch
                if batch.events[0].type is not EventType.STATUS:
                    break
        while True:
            yield await subscription.next()

    async def _settle(self) -> int:
        """The past revision to start from, or zero if the subscription will give a snapshot."""
        course = self._course
        if not (past := course.past):
            return 0
        least, current = past.through * past.sound, 0
        proved = await self._prove(least)
        if wanted := course.wanted_history():
            await self._reach_back(wanted[:-1])
            await self._reach_back(wanted[-1:])
        if course.is_restart or course.is_contradicted:
            current = await self._current()
            proved = await self._prove(current or least)
        route = course.choose(proved, current)
        self._move(Place(route.start, pending=route.way is Way.AFRESH))
        return 0 if route.way is Way.AFRESH else route.start

    def _move(self, place: Place, *, skip_snapshot: bool = False) -> None:
        self._subscription.begin_again(
            lambda feed: Reader(feed, (place,) * len(feed.lanes), skip_snapshot=skip_snapshot)
        )

    async def _prove(self, least: int) -> int:
        """How far all inputs are complete. That is less only if the cluster has not come so far."""
        self._move(Place(least, pending=True), skip_snapshot=True)
        while True:
            for event in (await self._subscription.next()).events:
                assert isinstance(event, Notice)
                if event.type is EventType.BOOKMARK:
                    return event.revision
                self._on_status(event)

    async def _current(self) -> int:
        subscription = self._subscription
        driver = subscription.drivers[subscription.lanes[0].source]
        try:
            async with self._session.asking_upstream():
                return await driver.current_revision(None, [subscription.payer])
        except Unavailable:
            # Nothing else can tell how far the last process went with its other outputs.
            if self._course.is_restart and self._course.is_contradicted:
                raise
            return 0

    async def _reach_back(self, revisions: Sequence[int]) -> None:
        """Have the inputs backfilled to the first of these that the API server still has."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BACKFILL_SECONDS):
                for revision in revisions:
                    if await self._recover(revision):
                        return

    async def _recover(self, revision: int) -> bool:
        with contextlib.closing(_Recovery(self._subscription.drivers.values())) as lease:
            lease.payer = self._subscription.payer
            while short := [source for source in lease.drivers if source.log.start > revision]:
                lease.raise_failure()
                if lease.refused or not all(source.may_recover(revision) for source in short):
                    return False
                lease.woken.clear()
                lease.wait_for([Need(source, Want.HISTORY, revision) for source in short])
                await lease.woken.wait()
        return True
