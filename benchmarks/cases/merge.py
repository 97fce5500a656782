"""Whether an event costs more when its subscription merges many quiet resources with it."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.cluster import in_parallel
from benchmarks.rig.daemon import Daemon, serving
from benchmarks.rig.objects import WIDGETS

_RATE = 100
_SECONDS = 4
# Its renewals of a Lease would be foreign writes in the rounds that should have none.
_NO_LEASE = "--feature-gates=APIServerIdentity=false"
_WAYS = {False: "with no foreign writer", True: "with a foreign writer"}


class Cost(NamedTuple):
    cpu: float  # µs for each event.
    proofs: float  # For each event.
    latency: float  # The median, in ms.
    bystander: float  # Its longest wait, in ms.


async def measure(run: Run, *, resources: int = 250) -> AsyncIterator[Figures]:
    quiet = [f"kind{i}s.bench.example" for i in range(resources - 1)]
    async with stage.real(WIDGETS, flags=[_NO_LEASE]) as cluster:
        api = cluster.api
        await in_parallel(api.install_crd(name, f"Kind{i}") for i, name in enumerate(quiet))
        await in_parallel(api.create(name, {"metadata": {"name": "quiet"}}) for name in quiet)
        for _ in range(run.repeats):
            narrow, wide = await _costs(run, cluster, quiet[:1]), await _costs(run, cluster, quiet)
            figures = {bystander.WAIT: max(cost.bystander for cost in wide.values())}
            for way in _WAYS.values():
                for name, cost in ("muxd", wide[way]), ("merging 2", narrow[way]):
                    figures |= {
                        f"{name} CPU per event {way}, µs": cost.cpu,
                        f"{name} proofs {way}, per event": cost.proofs,
                        f"{name} latency median {way}, ms": cost.latency,
                    }
                figures[f"times merging 2 {way}"] = wide[way].cpu / narrow[way].cpu
            yield figures


async def _costs(run: Run, cluster: stage.Stage, quiet: Sequence[str]) -> dict[str, Cost]:
    """In a daemon that holds no more than these and the bystander's resource."""
    merged, costs = [WIDGETS.name, *quiet], {}
    async with serving(run, cluster.kubeconfig, sources=merged) as muxd:
        await in_parallel(muxd.client.progress(name) for name in merged)
        await cluster.write()  # So that the watch starts within every source's history.
        async with load.watching(muxd.grpc, cluster, 1, beside=quiet) as crowd:
            sources = await muxd.sources()
            if absent := [name for name in merged if not sources[name].subscribers]:
                raise Invalid(f"{absent[0]} is not in the merge")
            await cluster.direct.server.calm()
            for foreign, way in _WAYS.items():
                async with bystander.standing(
                    muxd.http, cluster, rate=bystander.LIGHT, foreign=foreign
                ) as waits:
                    # The bystander's arrival took foreign writes, which this gets proved.
                    (await crowd.settle([await cluster.write()])).require_whole()
                    before = await _proofs(muxd)
                    done = await crowd.round(_RATE, _SECONDS, patience=60)
                    proofs = await _proofs(muxd) - before
                costs[way] = Cost(
                    cpu=1e6 * done.server.cpu / done.events,
                    proofs=proofs / done.events,
                    latency=1000 * done.report.require_whole().median,
                    bystander=1000 * waits.longest,
                )
    return costs


async def _proofs(muxd: Daemon) -> int:
    return sum(sum(source.proofs.values()) for source in (await muxd.sources()).values())


CASE = Case(
    name="wide-merge",
    about="One ordered gRPC subscription of 250 custom resources, beside one of 2",
    measure=measure,
    rows=[
        *(
            Row(
                ours=f"muxd CPU per event {way}, µs",
                peers=(f"merging 2 CPU per event {way}, µs",),
                price=(f"muxd proofs {way}, per event", f"muxd latency median {way}, ms"),
                judged=f"times merging 2 {way}",
                at_most=1.5,
            )
            for way in _WAYS.values()
        ),
        bystander.row(peer=False),
    ],
)
