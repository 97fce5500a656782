"""Whether ten times the work costs more than ten times as much."""

import statistics
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.cases import fan_out, ingest, listing, memory

_GROWTH = "times the cost at a tenth beyond the spread"


async def compare(run: Run, *, cost: str) -> AsyncIterator[Figures]:
    """A cost that is exactly linear has a ratio of 1, which noise alone would miss half the time.

    So it has grown only if every repeat at full size cost more than every repeat at a tenth.
    """
    tenth, full = (samples[cost] for samples in run.earlier)
    for value in full:
        yield {cost: value}
    for value in tenth:
        yield {_at_a_tenth(cost): value}
    yield {
        "growth of the median": statistics.median(full) / statistics.median(tenth),
        _GROWTH: min(full) / max(tenth),
    }


def _at_a_tenth(cost: str) -> str:
    return cost.replace("muxd", "at a tenth", 1)


CASES = [
    Case(
        name=f"growth-{name}",
        about=f"The cost of a unit of work in {full.name}, beside {tenth.name}",
        measure=partial(compare, cost=cost),
        rows=[Row(ours=cost, peers=(_at_a_tenth(cost),), judged=_GROWTH, at_most=1)],
        needs=(tenth, full),
    )
    for name, cost, tenth, full in (
        ("fan-out", fan_out.COST, fan_out.TENTH, fan_out.FULL),
        ("ingest", ingest.COST, ingest.TENTH, ingest.FULL),
        ("memory", memory.COST, memory.TENTH, memory.FULL),
        ("listing", listing.COST, listing.TENTH, listing.FULL),
    )
]
