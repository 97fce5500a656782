"""How long another resource's watcher waits while muxd reads every Pod again."""

import asyncio
from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, stage
from benchmarks.rig.daemon import Daemon, following
from muxd_client import SourceState
from tests.harness.process import PATIENCE

_RATE = 100
_UNDISTURBED = "with no relist bystander's longest added wait, ms"


async def measure(run: Run, *, pods: int = 100_000) -> AsyncIterator[Figures]:
    async with stage.simulated(run, pods) as cluster, following(run, cluster) as muxd:
        for _ in range(run.repeats):
            await muxd.process.calm()
            async with bystander.standing(muxd.http, cluster, rate=_RATE) as undisturbed:
                await asyncio.sleep(1)
            async with bystander.standing(muxd.http, cluster, rate=_RATE) as waits:
                with muxd.process.timed() as usage:
                    await _relist(muxd, cluster)
                await asyncio.sleep(1)  # The old state has still to be freed.
            yield waits.figures | {
                _UNDISTURBED: 1000 * undisturbed.added,
                "muxd CPU to relist, s": usage.cpu,
                "muxd time to relist, s": usage.wall,
                "muxd peak, MiB": muxd.process.memory(peak=True) / (1 << 20),
            }


async def _relist(muxd: Daemon, cluster: stage.SimulatedStage) -> None:
    """Only a list can tell muxd of a Pod whose creation is no longer in the cluster's history."""
    sim, held = cluster.sim, (await muxd.sources())["pods"].objects
    sim.faults.expire_watches("pods", times=1)
    if not sim.faults.cut("pods"):
        raise Invalid("muxd had no watch to cut")
    created = sim.cluster.apply("pods", f"unseen-{held}")
    sim.cluster.compact("pods")
    try:
        async with asyncio.timeout(PATIENCE):
            while True:
                await asyncio.sleep(0.1)
                source = (await muxd.sources())["pods"]
                if source.state is SourceState.LIVE and source.history_start >= created:
                    break
    except TimeoutError:
        raise Invalid("muxd did not relist") from None
    if source.objects != held + 1:
        raise Invalid(f"muxd holds {source.objects} of {held + 1} Pods")


CASE = Case(
    name="relist",
    about="A relist of 100,000 Pods, while someone watches another resource",
    measure=measure,
    rows=[
        Row(
            ours=bystander.ADDED,
            peers=(_UNDISTURBED,),
            price=("muxd time to relist, s",),
            at_most=50,
            always=True,
        )
    ],
)
