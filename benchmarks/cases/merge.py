"""Whether an event costs more when its subscription merges many quiet resources with it."""

from collections.abc import AsyncIterator, Sequence

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.cluster import in_parallel
from benchmarks.rig.daemon import Daemon, serving
from benchmarks.rig.objects import WIDGETS

_RATE = 100
_SECONDS = 4
# Its renewals of a Lease would be foreign writes in the rounds that should have none.
_NO_LEASE = "--feature-gates=APIServerIdentity=false"
_WAYS = _ALONE, _FOREIGN = "with no other writer", "with a foreign writer"


async def measure(run: Run, *, resources: int = 250) -> AsyncIterator[Figures]:
    quiet = [f"kind{i}s.bench.example" for i in range(resources - 1)]
    async with stage.real(WIDGETS, flags=[_NO_LEASE]) as cluster:
        api = cluster.api
        await in_parallel(api.install_crd(name, f"Kind{i}") for i, name in enumerate(quiet))
        await in_parallel(api.create(name, {"metadata": {"name": "quiet"}}) for name in quiet)
        for _ in range(run.repeats):
            figures = await _merge(run, cluster, "merging 2", quiet[:1])
            figures |= await _merge(run, cluster, "muxd", quiet)  # Its bystander's figures stay.
            for way in _WAYS:
                wide, narrow = (figures[_cost(name, way)] for name in ("muxd", "merging 2"))
                figures[f"times merging 2 {way}"] = wide / narrow
            yield figures


async def _merge(
    run: Run, cluster: stage.Stage, name: str, quiet: Sequence[str]
) -> dict[str, float]:
    """In a daemon that holds no more than these and the bystander's resource."""
    merged = [WIDGETS.name, *quiet]
    async with serving(run, cluster.kubeconfig, sources=merged) as muxd:
        await in_parallel(muxd.client.progress(resource) for resource in merged)
        await cluster.write()  # So that the watch starts within every source's history.
        async with load.watching(muxd.grpc, cluster, 1, beside=quiet) as crowd:
            sources = await muxd.sources()
            if absent := [resource for resource in merged if not sources[resource].subscribers]:
                raise Invalid(f"{absent[0]} is not in the merge")

            async def write(way: str) -> dict[str, float]:
                before = await _proofs(muxd)
                done = await crowd.round(_RATE, _SECONDS, patience=60)
                return {
                    _cost(name, way): 1e6 * done.server.cpu / done.events,
                    f"{name} proofs {way}, per event": (await _proofs(muxd) - before) / done.events,
                    f"{name} latency median {way}, ms": 1000 * done.report.require_whole().median,
                }

            await cluster.direct.server.calm()
            # Whatever else was written meanwhile gets proved before the timing starts.
            (await crowd.settle([await cluster.write()])).require_whole()
            figures = await write(_ALONE)  # To the merge, a bystander's writes are foreign too.
            async with bystander.standing(muxd.http, cluster, rate=bystander.LIGHT) as waits:
                figures |= await write(_FOREIGN)
    return figures | waits.figures


def _cost(name: str, way: str) -> str:
    return f"{name} CPU per event {way}, µs"


async def _proofs(muxd: Daemon) -> int:
    return sum(sum(source.proofs.values()) for source in (await muxd.sources()).values())


CASE = Case(
    name="wide-merge",
    about="One ordered gRPC subscription of 250 custom resources, beside one of 2",
    measure=measure,
    rows=[
        *(
            Row(
                ours=_cost("muxd", way),
                peers=(_cost("merging 2", way),),
                price=(f"muxd proofs {way}, per event", f"muxd latency median {way}, ms"),
                judged=f"times merging 2 {way}",
                at_most=1.5,
            )
            for way in _WAYS
        ),
        bystander.row(peer=False),
    ],
)
