"""What it costs to deliver one event to one more TLS watcher, beside kube-apiserver."""

from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.objects import WIDGETS
from benchmarks.rig.relay import relaying

COST = "muxd CPU per delivery, µs"
_PEERS = ("kube-apiserver CPU per delivery, µs", "relay CPU per delivery, µs")
_LATER = "times kube-apiserver's median"
_SECONDS = 2.5


async def measure(
    run: Run, *, watchers: int, rate: int, apiserver: bool = True
) -> AsyncIterator[Figures]:
    async with stage.real(WIDGETS) as cluster, following(run, cluster, tls=True) as muxd:

        async def deliver(endpoint: Endpoint, *, less: float = 0) -> dict[str, float]:
            # The relay serves nothing else, but should have the same writes to compete with.
            beside = muxd.http if endpoint is muxd.http else cluster.direct
            async with (
                load.watching(endpoint, cluster, watchers) as crowd,
                bystander.standing(beside, cluster, rate=bystander.LIGHT) as waits,
            ):
                done = await crowd.round(rate, _SECONDS)
            name, report = endpoint.server.name, done.report
            if report.behind or not report.deliveries:
                raise Invalid(f"{name} left {report.behind} watchers behind {report.why_closed}")
            return (waits.figures if beside is endpoint else {}) | {
                f"{name} CPU per delivery, µs": 1e6 * (done.server.cpu - less) / report.deliveries,
                f"{name} wall time, s": done.server.wall,
                f"{name} latency median, ms": 1000 * report.median,
                f"{name} latency p99, ms": 1000 * report.p99,
                f"{name} watchers closed": report.closed,
                f"{name}'s generator CPU, µs": 1e6 * done.generator.cpu / report.deliveries,
            }

        for _ in range(run.repeats):
            figures = await deliver(muxd.http)
            # A new one each time: a saturated kube-apiserver may close the relay's watch too.
            async with relaying(run, cluster, tls=True) as relay:
                figures |= await deliver(relay)
            if not apiserver:
                yield figures
                continue
            async with bystander.standing(cluster.direct, cluster, rate=bystander.LIGHT):
                with cluster.direct.server.timed() as writing:
                    await cluster.write_steadily(rate, _SECONDS)
            figures |= await deliver(cluster.direct, less=writing.cpu)
            if figures[_PEERS[0]] <= 0:
                raise Invalid("kube-apiserver's deliveries are lost in the noise of its writes")
            yield figures | {
                "kube-apiserver CPU for the writes alone, s": writing.cpu,
                "times kube-apiserver's": figures[COST] / figures[_PEERS[0]],
                _LATER: figures[_LATENCY.ours] / figures[_LATENCY.peers[0]],
            }


_NONE_CLOSED = Row(
    ours="muxd watchers closed", peers=("kube-apiserver watchers closed",), at_most=0, always=True
)
_LATENCY = Row(
    ours="muxd latency median, ms",
    peers=("kube-apiserver latency median, ms", "relay latency median, ms"),
)
FULL = Case(
    name="fan-out-20",
    about="1,000 TLS watchers of a 1.5 KB custom resource, at 20 events a second",
    measure=partial(measure, watchers=1000, rate=20),
    rows=[
        Row(ours=COST, peers=_PEERS, judged="times kube-apiserver's", at_most=0.6),
        replace(_LATENCY, judged=_LATER, at_most=1.1),
        bystander.row(),
    ],
)
BUSY = Case(
    name="fan-out-100",
    about="The same at 100 events a second",
    measure=partial(measure, watchers=1000, rate=100),
    rows=[Row(ours=COST, peers=_PEERS, at_most=8), _NONE_CLOSED, _LATENCY],
)
TENTH = Case(
    name="fan-out-tenth",
    about="100 TLS watchers, at 20 events a second",
    # So few deliveries cost kube-apiserver less than its writes vary by.
    measure=partial(measure, watchers=100, rate=20, apiserver=False),
    rows=[Row(ours=COST, peers=_PEERS[1:])],
)
