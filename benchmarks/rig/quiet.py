"""A busy resource beside quiet ones, so that every event in revision order needs a proof."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.case import Invalid
from benchmarks.rig.daemon import Daemon
from benchmarks.rig.plane import BUSY, COUNTER, Plane
from muxd_client import AsyncWatch, EventType, Selection
from tests.harness.api import revision_of
from tests.harness.process import PATIENCE, Process

RATE = 25  # Several writes to each proof, so that one is nearly always wanted.

# Revisions, each with the time at which it was seen, in that order.
Timeline = list[tuple[int, float]]


class Reading(NamedTuple):
    """Of every meter, at one moment."""

    time: float
    writes: int
    audit: int
    cpu: dict[str, float]


class Spent(NamedTuple):
    """Between two readings."""

    seconds: float
    writes: int
    requests: Counter[str]
    cpu: dict[str, float]


class Writer:
    """Writes to the busy resource at random times, and watches it directly."""

    def __init__(self, plane: Plane, processes: Mapping[str, Process]) -> None:
        self.written: Timeline = []
        self.seen: Timeline = []
        self._plane = plane
        self._processes = processes

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        start = await self._plane.api.revision()
        async with asyncio.TaskGroup() as tasks:
            jobs = tasks.create_task(self._write()), tasks.create_task(self._watch(start))
            yield
            for job in jobs:
                job.cancel()

    def read(self) -> Reading:
        cpu = {name: process.cpu() for name, process in self._processes.items()}
        return Reading(time.monotonic(), len(self.written), self._plane.audit.mark(), cpu)

    def spent(self, first: Reading, last: Reading) -> Spent:
        return Spent(
            last.time - first.time,
            last.writes - first.writes,
            self._plane.audit.between(first.audit, last.audit),
            {name: last.cpu[name] - first.cpu[name] for name in last.cpu},
        )

    async def _write(self) -> None:
        # It never waits for a delivery, which would lock the writes to the proofs' rhythm.
        chance, due = random.Random(0), time.monotonic()
        while True:
            due += chance.expovariate(RATE)
            await asyncio.sleep(due - time.monotonic())
            self.written.append(await self._plane.write())

    async def _watch(self, start: int) -> None:
        only = f"metadata.name={COUNTER}"
        watch = self._plane.api.watch(BUSY, "default", resourceVersion=start, fieldSelector=only)
        async with contextlib.aclosing(watch) as events:
            async for event in events:
                if event["type"] != "MODIFIED":
                    raise Invalid(f"the direct watch sent {event}")
                self.seen.append((revision_of(event["object"]), time.monotonic()))
        raise Invalid("the direct watch ended")


class Subscriber:
    """Of the busy resource and some quiet ones, in revision order."""

    def __init__(self, watch: AsyncWatch) -> None:
        self.watch = watch
        self.released: Timeline = []
        self._changes = self._busy_changes()

    async def receive(self, count: int) -> None:
        """Until it has that many in all."""
        try:
            while len(self.released) < count:
                async with asyncio.timeout(PATIENCE):
                    self.released.append((await anext(self._changes), time.monotonic()))
        except (TimeoutError, StopAsyncIteration):
            raise Invalid(f"a watch stopped after {len(self.released)} events") from None

    async def _busy_changes(self) -> AsyncGenerator[int]:
        async for event in self.watch:
            if event.type not in (EventType.MODIFIED, EventType.BOOKMARK, EventType.STATUS):
                raise Invalid(f"muxd sent {event}")
            if event.type is EventType.MODIFIED and event.name == COUNTER:  # Not a marker.
                yield event.revision


async def subscribe(muxd: Daemon, plane: Plane, quiet: Sequence[Selection]) -> Subscriber:
    """Reads past the snapshot."""
    watch, seen = muxd.client.watch(Selection(BUSY, namespaces="default"), *quiet), 0
    async with asyncio.timeout(PATIENCE):
        while (event := await anext(watch)).type is not EventType.SYNCED:
            seen += event.type is EventType.ADDED and event.resource != BUSY
    if seen != (stored := sum(plane.objects[selection.resource] for selection in quiet)):
        raise Invalid(f"the snapshot has {seen} quiet objects, not {stored}")
    return Subscriber(watch)


def uneven_gaps() -> Iterator[float]:
    """Log-uniform from 1 to 250 ms, so that writes cannot fall into step with proofs."""
    chance = random.Random(0)
    while True:
        yield 0.001 * 250 ** chance.random()


def delays(earlier: Timeline, later: Timeline) -> list[float]:
    if [revision for revision, _ in earlier] != [revision for revision, _ in later]:
        raise Invalid("events were lost, repeated or reordered")
    return [end - start for (_, start), (_, end) in zip(earlier, later, strict=True)]
