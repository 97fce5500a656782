"""Whether ten times the work costs more than ten times as much."""

import statistics
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.cases import fan_out, ingest, listing, memory

_GROWTH = "times the median at a tenth"
# A linear cost has a ratio of 1, which noise alone would miss half the time. The method in
# docs/performance.md derives these margins.
_CPU_MARGIN = 1.2
_MEMORY_MARGIN = 1.05


async def compare(run: Run, *, cost: str) -> AsyncIterator[Figures]:
    tenth, full = (samples[cost] for samples in run.earlier)
    for value in full:
        yield {cost: value}
    for value in tenth:
        yield {_at_a_tenth(cost): value}
    yield {_GROWTH: statistics.median(full) / statistics.median(tenth)}


def _at_a_tenth(cost: str) -> str:
    return cost.replace("muxd", "at a tenth", 1)


CASES = [
    Case(
        name=f"growth-{name}",
        about=f"The cost of a unit of work in {full.name}, beside {tenth.name}",
        measure=partial(compare, cost=cost),
        rows=[Row(ours=cost, peers=(_at_a_tenth(cost),), judged=_GROWTH, at_most=margin)],
        needs=(tenth, full),
    )
    for name, cost, tenth, full, margin in (
        ("fan-out", fan_out.COST, fan_out.TENTH, fan_out.FULL, _CPU_MARGIN),
        ("ingest", ingest.COST, ingest.TENTH, ingest.FULL, _CPU_MARGIN),
        ("memory", memory.COST, memory.TENTH, memory.FULL, _MEMORY_MARGIN),
        ("listing", listing.COST, listing.TENTH, listing.FULL, _CPU_MARGIN),
    )
]
