"""Every node's watcher comes back at once, as kubelets do after a network fault."""

from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.cluster import in_parallel
from benchmarks.rig.daemon import following
from benchmarks.rig.objects import PODS


async def measure(
    run: Run, *, pods: int = 20_000, nodes: int = 1000, changes: int = 3000
) -> AsyncIterator[Figures]:
    async with (
        stage.real(PODS, pods, nodes=nodes) as cluster,
        following(run, cluster, tls=True) as muxd,
    ):
        for _ in range(run.repeats):
            # From within muxd's history. An earlier place would measure a backfill.
            figures, left_at = dict[str, float](), (await cluster.write()).revision
            missed = await in_parallel(cluster.write() for _ in range(changes))
            await muxd.client.progress(PODS.name)
            for endpoint in muxd.http, cluster.direct:
                await cluster.direct.server.calm()
                async with (
                    load.resuming(endpoint, cluster, left_at) as crowd,
                    bystander.standing(endpoint, cluster) as waits,
                ):
                    with endpoint.server.timed() as usage:
                        report = (await crowd.settle(missed, patience=120)).require_whole()
                name = endpoint.server.name
                figures |= waits.figures | {
                    f"{name} time until all have caught up, s": report.seconds,
                    f"{name} CPU, s": usage.cpu,
                    f"{name} refusals": report.refusals,
                }
            yield figures


CASE = Case(
    name="resume-storm",
    about="1,000 watchers by spec.nodeName resume 3,000 changes back at once, among 20,000 Pods",
    measure=measure,
    rows=[
        bystander.row(at_most=100),
        Row(
            ours="muxd time until all have caught up, s",
            peers=("kube-apiserver time until all have caught up, s",),
            price=("muxd refusals",),
            at_most=3,
        ),
    ],
)
