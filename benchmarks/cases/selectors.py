"""Lists whose label selectors are nearly as long as muxd allows."""

import itertools
from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import bystander, lister, objects, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.objects import PODS

_BYTES = 15_000
_PREFIXES = "klmn"  # One for each list, so that none can use another's work.
_LAST = "excluded"


def selector(prefix: str) -> str:
    """`!k0,!k1,…`, of which only the last term rules anything out."""
    terms, numbers = "", itertools.count()
    while len(terms) < _BYTES:
        terms += f"!{prefix}{next(numbers)},"
    return f"{terms}!{_LAST}"


async def measure(run: Run, *, pods: int = 20_000) -> AsyncIterator[Figures]:
    selectors = [selector(prefix) for prefix in _PREFIXES]
    async with stage.real(PODS, pods) as cluster:
        await cluster.api.apply(PODS.name, objects.name_of(0), labels={_LAST: "true"})
        async with following(run, cluster, tls=True) as muxd:
            for _ in range(run.repeats):
                figures: dict[str, float] = {}
                for endpoint in muxd.http, cluster.direct:
                    await cluster.direct.server.calm()
                    async with (
                        lister.listing(endpoint, PODS) as caller,
                        bystander.standing(endpoint, cluster) as waits,
                    ):
                        with endpoint.server.timed() as usage:
                            listed = await caller.burst(selectors, pods - 1)
                    figures |= waits.figures | {
                        f"{endpoint.server.name} time for all four, s": listed.seconds,
                        f"{endpoint.server.name} CPU, s": usage.cpu,
                    }
                yield figures


CASE = Case(
    name="long-selectors",
    about="Four lists of 20,000 Pods at once, each with a label selector of 15 KB",
    measure=measure,
    rows=[
        bystander.row(at_most=100),
        Row(ours="muxd time for all four, s", peers=("kube-apiserver time for all four, s",)),
    ],
)
