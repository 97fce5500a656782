"""Runs cases one after another, and exits 1 if one misses a target or cannot be measured."""

import argparse
import asyncio
import fnmatch
import os
import platform
import sys
from collections.abc import Sequence

from benchmarks import hold, mirror, views
from benchmarks.case import Case, Invalid
from tests.harness.tools import Missing

CASES = (*hold.CASES, *mirror.CASES, *views.CASES)


def choose() -> list[Case]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {case.name:<20}{case.about}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="a name or a glob; default: all")
    chosen = {}
    for pattern in parser.parse_args().cases or ["*"]:
        matching = {case.name: case for case in CASES if fnmatch.fnmatch(case.name, pattern)}
        if not matching:
            parser.error(f"no case matches {pattern!r}; --help lists them")
        chosen.update(matching)
    return list(chosen.values())


async def run(case: Case) -> bool:
    print(f"\n{case.name}: {case.about}", flush=True)
    load_before = os.getloadavg()[0]
    figures = None
    try:
        figures = await case.measure()
    except* (Invalid, Missing) as problems:
        print(f"  NOT MEASURED: {problems.exceptions[0]}")
    if figures is None:
        return False

    met = {name: figures[name] <= limit for name, limit in case.at_most.items()}
    for name, value in figures.items():
        line = f"  {name:<32}{value:>9,.{0 if isinstance(value, int) else 1}f}"
        if name in met:
            line += f"   at most {case.at_most[name]:,g}: {'met' if met[name] else 'MISSED'}"
        print(line)
    print(f"  load average {load_before:.1f} before, {os.getloadavg()[0]:.1f} after", flush=True)
    return all(met.values())


async def main(cases: Sequence[Case]) -> int:
    system = f"{platform.system()} {platform.machine()}"
    print(f"{os.cpu_count()} CPUs, {system}, Python {platform.python_version()}")
    failed = [case.name for case in cases if not await run(case)]
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nNo target was missed.")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main(choose())))
    except KeyboardInterrupt:
        sys.exit(130)
