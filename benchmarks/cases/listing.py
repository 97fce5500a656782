"""How long watchers are kept waiting while someone else reads every object."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import load, stage
from benchmarks.rig.daemon import following

COST = "muxd CPU per object listed, µs"
_WAYS = ("http", "http-paged", "watch-list", "grpc", "grpc-snapshot")
_WATCHERS = 20
_GAP = 0.01  # Between writes, and so the most by which a pause can be underestimated.
_WORST, _UNDISTURBED = "muxd longest delay, ms", "with no list longest delay, ms"


async def measure(run: Run, *, pods: int) -> AsyncIterator[Figures]:
    async with (
        stage.simulated(run, pods) as cluster,
        following(run, cluster) as muxd,
        load.watching(muxd.http, cluster, _WATCHERS) as crowd,
    ):
        for _ in range(run.repeats):
            undisturbed = (await crowd.round(1 / _GAP, 0.5)).report.require_whole()
            figures, cpu, worst = {_UNDISTURBED: 1000 * undisturbed.max}, 0.0, 0.0
            for way in _WAYS:
                endpoint = muxd.grpc if way.startswith("grpc") else muxd.http
                with muxd.process.timed() as usage:
                    async with asyncio.TaskGroup() as tasks:
                        listing = tasks.create_task(load.count(endpoint, cluster.resource, way))
                        writes = []
                        while not listing.done():
                            writes.append(await cluster.write())
                            await asyncio.sleep(_GAP)
                    report = (await crowd.settle(writes)).require_whole()
                if listing.result() != pods:
                    raise Invalid(f"{way} gave {listing.result()} of {pods} Pods")
                cpu, worst = cpu + usage.cpu, max(worst, report.max)
                figures |= {
                    f"{way} longest delay, ms": 1000 * report.max,
                    f"{way} CPU, s": usage.cpu,
                    f"{way} wall time, s": usage.wall,
                }
            yield figures | {_WORST: 1000 * worst, COST: 1e6 * cpu / pods / len(_WAYS)}


FULL = Case(
    name="listing",
    about="Listing 100,000 Pods in five ways, over HTTP and gRPC, while others watch",
    measure=partial(measure, pods=100_000),
    rows=[Row(ours=_WORST, peers=(_UNDISTURBED,), at_most=100, always=True)],
)
TENTH = Case(
    name="listing-tenth",
    about="Listing 10,000 Pods while others watch",
    measure=partial(measure, pods=10_000),
    rows=[Row(ours=_WORST, peers=(_UNDISTURBED,))],
)
