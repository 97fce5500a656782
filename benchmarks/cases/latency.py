"""How much later an event arrives through muxd than on a direct watch."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run, percentiles
from benchmarks.rig import load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.objects import PODS

_RATE = 50
_SECONDS = 3
_DIRECT = "direct write to delivery median, ms"


async def measure(run: Run) -> AsyncIterator[Figures]:
    async with (
        stage.real(PODS, count=50) as cluster,
        following(run, cluster) as muxd,
        load.watching(cluster.direct, cluster, 1, warm=False) as direct,
        load.watching(muxd.http, cluster, 1, warm=False) as http,
        load.watching(muxd.grpc, cluster, 1, warm=False) as grpc,
    ):
        for _ in range(run.repeats):
            with muxd.process.timed() as usage:
                writes = await cluster.write_steadily(_RATE, _SECONDS)
                reports = await asyncio.gather(*(c.settle(writes) for c in (direct, http, grpc)))
            baseline, *others = (report.require_whole().latencies or [] for report in reports)
            figures = percentiles("direct write to delivery", baseline)
            for name, latencies in zip(("HTTP", "gRPC"), others, strict=True):
                added = (ours - theirs for ours, theirs in zip(latencies, baseline, strict=True))
                figures |= percentiles(f"{name} added latency", added)
            yield figures | {"muxd CPU per event, µs": 1e6 * usage.cpu / len(writes)}


CASE = Case(
    name="latency",
    about="The latency added to one source, beside a direct watch",
    measure=measure,
    rows=[
        Row(ours=f"{transport} added latency median, ms", peers=(_DIRECT,), at_most=2)
        for transport in ("HTTP", "gRPC")
    ],
)
