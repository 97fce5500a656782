"""Whether an event costs more when there are many label selectors that it does not match."""

from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.objects import WIDGETS

_FEW = 20
_RATE = 50
_SECONDS = 4


async def measure(run: Run, *, watchers: int = 2000) -> AsyncIterator[Figures]:
    """Each event has exactly one watcher. kube-apiserver's CPU includes the write."""
    async with (
        stage.real(WIDGETS, watchers, nodes=watchers) as cluster,
        following(run, cluster, tls=True) as muxd,
    ):

        async def cost(endpoint: Endpoint, shards: int) -> tuple[float, dict[str, float]]:
            cluster.count = shards  # Writes go only to the shards that are watched.
            async with load.watching(endpoint, cluster, shards, by="shard") as crowd:
                await endpoint.server.calm()
                async with bystander.standing(endpoint, cluster, rate=bystander.LIGHT) as waits:
                    done = await crowd.round(_RATE, _SECONDS, patience=60)
            # kube-apiserver hangs up on watchers when it is short of CPU, which is reported.
            if endpoint is muxd.http or done.report.behind:
                done.report.require_whole()
            closed = {f"{endpoint.server.name} watchers closed": done.report.closed}
            return 1e6 * done.server.cpu / done.events, waits.figures | closed

        for _ in range(run.repeats):
            figures: dict[str, float] = {}
            for endpoint in muxd.http, cluster.direct:
                (few, first), (many, second) = [await cost(endpoint, n) for n in (_FEW, watchers)]
                name = endpoint.server.name
                closed = f"{name} watchers closed"
                figures |= second | {
                    closed: first[closed] + second[closed],
                    f"{name} CPU per event, µs": many,
                    f"{name} among 20 CPU per event, µs": few,
                    f"times {name}'s among 20": many / few,
                }
            yield figures


CASE = Case(
    name="label-watchers",
    about="2,000 watchers, each with a label selector of its own, beside 20",
    measure=measure,
    rows=[
        Row(
            ours="muxd CPU per event, µs",
            peers=(
                "muxd among 20 CPU per event, µs",
                "kube-apiserver CPU per event, µs",
                "kube-apiserver among 20 CPU per event, µs",
            ),
            judged="times muxd's among 20",
            at_most=1.5,
        ),
        Row(ours="muxd watchers closed", peers=("kube-apiserver watchers closed",)),
        bystander.row(),
    ],
)
