"""The table of results, on made-up figures."""

from benchmarks.case import Case, Row
from benchmarks.cases import capacity
from benchmarks.report import table
from benchmarks.results import Result


def test_a_row_that_is_newer_than_the_results_has_no_verdict():
    rows = [Row(ours="muxd old, ms", at_most=2), Row(ours="muxd old, ms", judged="new", at_most=2)]
    case = Case(name="case", about="", measure=capacity.measure, rows=rows)
    result = Result({"muxd old, ms": [1]}, seconds=1, load_average=0, machine="")
    old, new = table.render([case], {"case": result}).splitlines()[2:4]
    assert old.endswith("| met |")
    assert new == "| `case` | new: not measured |  |  |  |"
