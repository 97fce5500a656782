"""Prints saved results as a Markdown table."""

import argparse
from pathlib import Path

import msgspec

from benchmarks import results
from benchmarks.cases import CASES
from benchmarks.report import page, table

parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
parser.add_argument(
    "files",
    nargs="*",
    type=Path,
    default=[results.PUBLISHED],
    metavar="FILE",
    help="from --json; later ones win. Default: the published results",
)
parser.add_argument(
    "--publish", action="store_true", help="make them the published results, table and chart"
)
options = parser.parse_args()
try:
    merged = {name: result for file in options.files for name, result in results.read(file).items()}
except (OSError, msgspec.DecodeError) as error:
    parser.error(str(error))
if not merged:
    parser.error("there are no results")
print(table.render(CASES, merged))
if options.publish:
    results.write(results.PUBLISHED, merged)
    page.publish(merged)
