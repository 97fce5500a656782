"""Whether an event costs more when there are many watchers that it is not for."""

from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import load, stage
from benchmarks.rig.daemon import following

_PODS = 5000
_RATE = 400
_SECONDS = 2
_MANY, _FEW = "muxd CPU per event, µs", "with 50 watchers CPU per event, µs"
_RATIO = "times the CPU with 50"


async def measure(run: Run) -> AsyncIterator[Figures]:
    """Each event has exactly one watcher. The two daemons take turns, to share the weather."""
    async with (
        stage.simulated(run, _PODS, nodes=5000) as large,
        stage.simulated(run, _PODS, nodes=50) as small,
        following(run, large) as busy,
        following(run, small) as quiet,
        load.watching(busy.http, large, large.nodes, by="node") as many,
        load.watching(quiet.http, small, small.nodes, by="node") as few,
    ):
        for _ in range(run.repeats):
            figures: dict[str, float] = {}
            for name, crowd in ("muxd", many), ("with 50 watchers", few):
                done = await crowd.round(_RATE, _SECONDS)
                figures |= {
                    f"{name} CPU per event, µs": 1e6 * done.server.cpu / done.events,
                    f"{name} wall time, s": done.server.wall,
                    f"{name} latency p99, ms": 1000 * done.report.require_whole().p99,
                }
            yield figures | {_RATIO: figures[_MANY] / figures[_FEW]}


CASE = Case(
    name="node-watchers",
    about="5,000 watchers, each of its own spec.nodeName, beside 50",
    measure=measure,
    rows=[Row(ours=_MANY, peers=(_FEW,), judged=_RATIO, at_most=1.5)],
)
