"""A request that waits for its sources once, and reads them at one revision."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from muxd.api.errors import Denied, NotFound, NotReached, OutOfRange, Unavailable, Unordered
from muxd.api.events import State
from muxd.api.record import Record
from muxd.api.request import AtLeast, Consistency, Exactly, Fresh
from muxd.api.resource import Resource
from muxd.core.batch import BATCH_BYTES, EVENT_BYTES
from muxd.core.cursor import Place, Places
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from muxd.core.need import Need, Want, floor, frontier_needs, merge_needs, watermark
from muxd.core.source import Source
from muxd.hub.domains import Domains
from muxd.hub.runner import Runner
from muxd.hub.waiter import Waiter

PROOF_SECONDS = 8.0
# A search gives way to other work after looking at this many objects.
_STRETCH = 4096


@dataclass(frozen=True, slots=True)
class Page:
    resources: list[Resource]
    objects: list[tuple[Lane, Record]]
    revision: int
    cursor: str
    next_token: str


class Read(Waiter):
    def __init__(self, feed: Feed, runners: Iterable[Runner], domains: Domains) -> None:
        super().__init__(runners, domains)
        self.feed = feed
        self._merges = [feed.lanes_of(merge) for merge in feed.merges]

    def not_reached(self, source: Source, current: int) -> None:
        self.fail(NotReached(f"{source.name}: the cluster has only reached revision {current}"))

    async def serving(self) -> None:
        """Wait for the sources' first lists, however large, unless one is failing."""
        await self._until(lambda: [Need(s, Want.SERVING) for s in self.runners if not s.serving])

    def require_revisions(self) -> None:
        for source in self.runners:
            if source.polled:
                raise Unordered(source.name, "it has no ordered revisions")

    async def current(self) -> list[int]:
        """For each merge, the revision that upstream is at now. Zero where none is needed."""

        async def read(source: Source) -> int:
            if source.polled or not source.serving:
                return 0
            return await self.runners[source].current_revision()

        return await asyncio.gather(*(read(lanes[0].source) for lanes in self._merges))

    async def places(self, consistency: Consistency, seconds: float = PROOF_SECONDS) -> Places:
        """Wait until the sources can be read as asked. Read them before awaiting again."""
        await self.serving()
        async with self._deadline(seconds):
            await self._until(lambda: [n for lanes in self._merges for n in merge_needs(lanes)])
            match consistency:
                case Fresh():
                    minimums = await self.current()
                case AtLeast(revision):
                    minimums = [revision] * len(self._merges)
                case Exactly(revision):
                    self.require_revisions()
                    return await self.reach((Place(revision),) * len(self.feed.lanes))
            pairs = list(zip(self._merges, minimums, strict=True))
            await self._until(lambda: self._needs_at(Want.READ, [floor(*pair) for pair in pairs]))
        revisions = [max(watermark(lanes), floor(lanes, minimum)) for lanes, minimum in pairs]
        return tuple(
            Place(r) for r, lanes in zip(revisions, self._merges, strict=True) for _ in lanes
        )

    async def reach(self, places: Places) -> Places:
        """Wait until the sources can be read as of exactly these places."""

        def needs() -> list[Need]:
            for lane, (revision, _, _) in zip(self.feed.lanes, places, strict=True):
                source = lane.source
                foreign = (
                    revision > source.frontier
                    if source.polled
                    else source.align(revision) != revision
                )
                if foreign or revision < source.log.start:
                    raise OutOfRange(f"{source.name}: muxd's history does not reach that far back")
            return self._needs_at(Want.READ, [places[m.start].revision for m in self.feed.merges])

        await self.serving()
        async with self._deadline():
            await self._until(needs)
        return places

    async def prove(self, revisions: list[int], seconds: float = PROOF_SECONDS) -> None:
        """Wait until each merge is complete through its revision."""
        async with self._deadline(seconds):
            await self._until(lambda: self._needs_at(Want.FRONTIER, revisions))

    def revision(self, places: Places) -> int:
        """The one revision of a read, or zero if it has none."""
        if any(source.polled for source in self.runners) or len(set(places)) > 1:
            return 0
        return places[0].revision

    async def search(self, places: Places, i: int, after: str) -> AsyncGenerator[Record]:
        """A lane's objects after a key, as of places that can be read. Do not await meanwhile.

        It pauses now and then, and raises OutOfRange if the places are lost during a pause.
        """
        lane = self.feed.lanes[i]
        while True:
            record = None
            candidates = lane.candidates(places[i].revision, after)
            for record in islice(candidates, _STRETCH):
                if lane.admits(record):
                    yield record
            if record is None or next(candidates, None) is None:
                return
            after, epochs = record.key, self.feed.epochs
            await asyncio.sleep(0)
            await self.reach(places)
            if self.feed.epochs != epochs:
                raise OutOfRange(f"{lane.source.name}: it was listed anew during the read")

    async def page(
        self, places: Places, first_lane: int, after: str, limit: int
    ) -> tuple[list[tuple[Lane, Record]], str]:
        """The objects after a key of a lane, and the token for those after them, if any."""
        objects: list[tuple[Lane, Record]] = []
        size, last = 0, (first_lane, after)
        for i, lane in enumerate(self.feed.lanes[first_lane:], first_lane):
            records = self.search(places, i, after if i == first_lane else "")
            async with contextlib.aclosing(records):
                async for record in records:
                    if size >= BATCH_BYTES or len(objects) == limit > 0:
                        return objects, self.feed.tokens.page(places, *last)
                    objects.append((lane, record))
                    size += EVENT_BYTES + len(record.body)
                    last = (i, record.key)
        return objects, ""

    def _needs_at(self, want: Want, revisions: list[int]) -> list[Need]:
        pairs = zip(self._merges, revisions, strict=True)
        return [need for lanes, revision in pairs for need in frontier_needs(lanes, want, revision)]

    async def _until(self, needs: Callable[[], list[Need]]) -> None:
        while True:
            self._ready.clear()
            self._raise_trouble()
            self._wait_for(needs())
            if not self._needs:
                return
            await self._ready.wait()

    def _raise_trouble(self) -> None:
        self.raise_failure()
        self._require_fields(self.feed.lanes)
        for source, runner in self.runners.items():
            if not source.serving and runner.health.failing:
                kinds = {State.MISSING: NotFound, State.FORBIDDEN: Denied}
                kind = kinds.get(runner.health.state, Unavailable)
                raise kind(f"{source.name}: {runner.health.last_error}")

    @contextlib.asynccontextmanager
    async def _deadline(self, seconds: float = PROOF_SECONDS) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            sources = dict.fromkeys(need.source for need in self._needs) or self.runners
            causes = "; ".join(f"{source.name}: {self.cause(source)}" for source in sources)
            raise Unavailable(f"not proved complete within {seconds:g}s: {causes}") from None
