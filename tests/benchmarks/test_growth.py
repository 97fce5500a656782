"""The rule for growth, on made-up costs."""

from collections import defaultdict

import pytest

from benchmarks.case import Run
from benchmarks.cases import growth

CASES = {case.name: case for case in growth.CASES}


@pytest.mark.parametrize(
    ("name", "tenth", "full", "met"),
    [
        pytest.param("growth-ingest", [19, 20, 21], [21, 22, 23], True, id="within the margin"),
        pytest.param("growth-ingest", [19, 20, 40], [21, 26, 27], False, id="a slow tenth"),
        pytest.param("growth-ingest", [19, 20, 21], [19, 20, 60], True, id="one slow repeat"),
        pytest.param("growth-memory", [19, 20, 21], [21, 22, 23], False, id="memory is steadier"),
    ],
)
async def test_only_the_medians_count(name, tenth, full, met, tmp_path):
    [row] = CASES[name].rows
    run = Run(repeats=3, directory=tmp_path, earlier=[{row.ours: tenth}, {row.ours: full}])
    samples = defaultdict(list)
    async for figures in CASES[name].measure(run):
        for figure, value in figures.items():
            samples[figure].append(value)
    assert row.met(samples) is met
