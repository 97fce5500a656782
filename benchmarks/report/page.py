"""Puts the table and the chart into the docs."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.cases import CASES
from benchmarks.report import chart, table
from benchmarks.results import Result

_PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
_BEGIN, _END = "<!-- Written by python -m benchmarks.report --publish -->", "<!-- End -->"


def publish(results: Mapping[str, Result]) -> None:
    before, rest = _PAGE.read_text().split(_BEGIN)
    _, after = rest.split(_END)
    _PAGE.write_text(f"{before}{_BEGIN}\n\n{table.render(CASES, results)}\n\n{_END}{after}")
    _PAGE.with_suffix(".svg").write_text(chart.render(results))
