"""How much longer one user's list takes while another makes many."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator
from dataclasses import replace

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, lister, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.objects import PODS

_TRIALS = 3  # In a repeat, whose figures are their medians.
# In nanoseconds: the time for connecting, and the many lists' head start.
_NOTICE, _HEAD_START = 1_000_000_000, 100_000_000


async def measure(run: Run, *, pods: int = 2700, lists: int = 64) -> AsyncIterator[Figures]:
    async with stage.real(PODS, pods) as cluster, following(run, cluster, tls=True) as muxd:
        for _ in range(run.repeats):
            ours = await _compare(muxd.http, cluster, lists)
            yield ours | await _compare(cluster.direct, cluster, lists)


async def _compare(endpoint: Endpoint, cluster: stage.Stage, lists: int) -> dict[str, float]:
    alone, beside, bursts = [], [], []
    async with (
        lister.listing(replace(endpoint, token=cluster.tokens["alice"]), PODS) as greedy,
        lister.listing(replace(endpoint, token=cluster.tokens["bob"]), PODS) as modest,
    ):
        for caller in greedy, modest:  # Whatever is done on first use.
            await caller.burst([""], cluster.count, gzip=True)
        async with bystander.standing(endpoint, cluster) as waits:
            for _ in range(_TRIALS):
                alone.append(await modest.burst([""], cluster.count, gzip=True))
                at = time.time_ns() + _NOTICE
                with endpoint.server.timed():
                    many, one = await asyncio.gather(
                        greedy.burst([""] * lists, cluster.count, gzip=True, at=at),
                        modest.burst([""], cluster.count, gzip=True, at=at + _HEAD_START),
                    )
                if not many.began < one.began < many.ended:
                    raise Invalid("the list did not begin while the others were under way")
                beside.append(one)
                bursts.append(many)
    name = endpoint.server.name
    fast, slow, whole = (statistics.median(x.seconds for x in xs) for xs in (alone, beside, bursts))
    return waits.figures | {
        f"{name} list alone, ms": 1000 * fast,
        f"{name} list beside the others, ms": 1000 * slow,
        f"times {name}'s alone": slow / fast,
        f"{name} time for the others, s": whole,
        f"{name} refusals": sum(listed.refusals for listed in (*alone, *beside, *bursts)),
        f"{name} list, MB": alone[0].bytes / 1e6,
    }


CASE = Case(
    name="list-neighbours",
    about="A compressed list of 10 MB, while another user makes 64",
    measure=measure,
    rows=[
        Row(
            ours="muxd list beside the others, ms",
            peers=("kube-apiserver list beside the others, ms", "kube-apiserver list alone, ms"),
            price=("muxd list alone, ms", "muxd refusals"),
            judged="times muxd's alone",
            at_most=3,
        ),
        bystander.row(),
    ],
)
