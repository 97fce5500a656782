"""What muxd adds to grpcio's own cost of sending a message."""

from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.relay import relaying

_STREAMS = 500
_RATE = 8  # Slow enough for each event to be a message of its own.
_SECONDS = 2.5
_OURS, _FLOOR, _RATIO = "muxd CPU per message, µs", "grpcio CPU per message, µs", "times the floor"


async def measure(run: Run) -> AsyncIterator[Figures]:
    async with (
        stage.simulated(run, pods=200) as cluster,
        following(run, cluster) as muxd,
        relaying(run, cluster, grpc=True) as floor,
    ):
        for _ in range(run.repeats):
            figures: dict[str, float] = {}
            for endpoint in muxd.grpc, floor:
                async with load.watching(endpoint, cluster, _STREAMS) as crowd:
                    done = await crowd.round(_RATE, _SECONDS)
                name, report = endpoint.server.name, done.report.require_whole()
                figures |= {
                    f"{name} CPU per message, µs": 1e6 * done.server.cpu / report.messages,
                    f"{name} events per message": report.deliveries / report.messages,
                    f"{name} wall time, s": done.server.wall,
                    f"{name} latency p99, ms": 1000 * report.p99,
                }
            yield figures | {_RATIO: figures[_OURS] / figures[_FLOOR]}


CASE = Case(
    name="grpc-fan-out",
    about="500 gRPC streams, beside grpcio sending prepared bytes",
    measure=measure,
    rows=[Row(ours=_OURS, peers=(_FLOOR,), judged=_RATIO, at_most=1.25)],
)
