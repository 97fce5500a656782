"""One planted bug, through the whole suite. `make robustness ARGS=--planted` tries them all."""

import pytest

from tests.robustness import report
from tests.robustness.checker import check
from tests.robustness.planted import BUGS
from tests.robustness.run import Scenario, run


@pytest.mark.timeout(600)
async def test_a_merge_by_arrival_is_caught_and_saved(tmp_path):
    _, verdict = await run(Scenario.exposing("merge-by-arrival", seed=1), tmp_path)
    assert {v.property for v in verdict.violations} & set(BUGS["merge-by-arrival"].symptoms)
    assert check(report.load(tmp_path)) == verdict


@pytest.mark.parametrize("name", BUGS)
def test_each_bug_still_has_a_method_to_replace(name):
    assert callable(getattr(BUGS[name].owner, BUGS[name].method))
