"""What it takes to hold many objects, beside their JSON and a client-go informer."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, stage
from benchmarks.rig.daemon import serving
from tests.harness import go
from tests.harness.process import spawn

COST = "muxd memory per object, bytes"
_OURS, _SHARE = "muxd resident, MiB", "times (1.5 \N{MULTIPLICATION SIGN} JSON + 80 MiB)"
_MIB = 1 << 20


async def measure(run: Run, *, pods: int) -> AsyncIterator[Figures]:
    """No Pod changes after the first list, so there is next to no history."""
    informer = go.build("benchmarks/go/informer")
    async with stage.simulated(run, pods) as cluster:
        for _ in range(run.repeats):
            async with serving(run, cluster.kubeconfig) as muxd:
                await muxd.client.status()
                empty = muxd.process.memory()
                async with bystander.standing(muxd.http, cluster, rate=bystander.LIGHT) as waits:
                    with muxd.process.timed() as usage:
                        await muxd.client.progress("pods")
                _require(pods, (await muxd.sources())["pods"].objects, "muxd")
                resident = muxd.process.memory()
                yield waits.figures | {
                    _OURS: resident / _MIB,
                    "muxd peak, MiB": muxd.process.memory(peak=True) / _MIB,
                    "muxd empty, MiB": empty / _MIB,
                    COST: (resident - empty) / pods,
                    "muxd CPU to load, s": usage.cpu,
                    "muxd wall time to load, s": usage.wall,
                    _SHARE: resident / (1.5 * cluster.json_bytes + 80 * _MIB),
                }

        # Only once: it is slow to fill, and no target depends on it.
        async with spawn("the informer", informer, f"-server={cluster.direct.url}") as peer:
            with peer.timed() as usage:
                held = await peer.hear()
            _require(pods, held["objects"], peer.name)
            yield {
                "JSON, MiB": cluster.json_bytes / _MIB,
                "informer resident, MiB": peer.memory() / _MIB,
                "informer peak, MiB": peer.memory(peak=True) / _MIB,
                "informer live heap, MiB": held["heap"] / _MIB,
                "informer CPU to load, s": usage.cpu,
                "informer wall time to load, s": usage.wall,
            }


def _require(pods: int, held: int, holder: str) -> None:
    if held != pods:
        raise Invalid(f"{holder} holds {held} of {pods} Pods")


_PEERS = ("JSON, MiB", "informer resident, MiB")
FULL = Case(
    name="memory",
    about="100,000 Pods in memory, beside their JSON and a client-go informer",
    measure=partial(measure, pods=100_000),
    rows=[
        Row(ours=_OURS, peers=_PEERS, at_most=400),
        Row(ours=_OURS, peers=_PEERS[:1], judged=_SHARE, at_most=1),
        Row(ours=bystander.ADDED),
    ],
)
TENTH = Case(
    name="memory-tenth",
    about="10,000 Pods in memory",
    measure=partial(measure, pods=10_000),
    rows=[Row(ours=_OURS, peers=_PEERS)],
)
