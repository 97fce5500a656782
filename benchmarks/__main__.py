"""Runs cases one after another, and exits 1 if one misses a target or cannot be measured."""

import argparse
import asyncio
import contextlib
import fnmatch
import os
import resource
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks import results
from benchmarks.case import Case, Invalid, Run, Shared
from benchmarks.cases import CASES
from benchmarks.report import page, text
from benchmarks.results import Result
from tests.harness.process import ProcessError
from tests.harness.tools import Missing


def parse() -> tuple[list[Case], argparse.Namespace]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {case.name:<30}{case.about}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a name or a glob; default: all")
    add("--repeats", type=int, default=3, metavar="N", help="default: 3")
    # A profiled daemon is several times slower, so its figures are not for keeping.
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", type=Path, metavar="FILE", help="add the results to this file")
    add("--publish", action="store_true", help="put them in docs/performance.md and its chart")
    add("--profile", type=Path, metavar="DIR", help="save the daemon's cProfile data there")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.publish:
        options.json = results.PUBLISHED
    chosen: dict[str, Case] = {}
    for pattern in options.cases or ["*"]:
        matching = [case for case in CASES if fnmatch.fnmatch(case.name, pattern)]
        if not matching:
            parser.error(f"no case matches {pattern!r}; --help lists them")
        chosen |= {each.name: each for case in matching for each in (*case.needs, case)}
    return list(chosen.values()), options


async def measure(
    case: Case, options: argparse.Namespace, done: dict[str, Result], shared: Shared
) -> Result:
    if missing := [needed.name for needed in case.needs if needed.name not in done]:
        raise Invalid(f"it needs {' and '.join(missing)}")
    if not case.shares:
        await shared.aclose()
    began, load_average = time.monotonic(), os.getloadavg()[0]
    samples: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory(prefix="muxd-bench-") as directory:
        run = Run(
            repeats=options.repeats,
            directory=Path(directory),
            profile=options.profile and options.profile.resolve() / case.name,
            earlier=[done[needed.name].samples for needed in case.needs],
            shared=shared,
        )
        async for figures in case.measure(run):
            for name, value in figures.items():
                samples.setdefault(name, []).append(float(f"{value:.6g}"))
    return Result(
        samples, round(time.monotonic() - began), round(load_average, 1), results.machine()
    )


def show(case: Case, result: Result) -> bool:
    """Returns whether every target was met."""
    for name, values in result.samples.items():
        print(f"  {name:<55} {text.summary(values)}")
    verdicts = [(row, met) for row in case.rows if (met := row.met(result.samples)) is not None]
    for row, met in verdicts:
        print(f"  {'met' if met else 'MISSED'}: {text.split(row.figure)[0]} {text.target(row)}")
    print(f"  took {result.seconds:.0f} s, from a load average of {result.load_average:.1f}")
    return all(met for _, met in verdicts)


async def main(cases: list[Case], options: argparse.Namespace) -> int:
    print(results.machine())
    done: dict[str, Result] = {}
    failed = []
    async with contextlib.aclosing(Shared()) as shared:
        for case in cases:
            print(f"\n{case.name}: {case.about}", flush=True)
            try:
                done[case.name] = await measure(case, options, done, shared)
            except* (Invalid, Missing, ProcessError) as problems:
                print(f"  NOT MEASURED: {problems.exceptions[0]}")
            except* Exception:  # One broken case should not cost a long run the rest.
                traceback.print_exc()
            if case.name not in done:
                await shared.aclose()  # It may be what broke.
            if case.name not in done or not show(case, done[case.name]):
                failed.append(case.name)
            if options.json:
                results.update(options.json, case.name, done.get(case.name))
    if options.publish and done:
        page.publish(results.read(options.json))
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nNo target was missed.")
    return 1 if failed else 0


if __name__ == "__main__":
    cases, options = parse()
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
    # The relay inherits this, and needs a file for each of 10,000 watchers.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        sys.exit(asyncio.run(main(cases, options)))
    except KeyboardInterrupt:
        sys.exit(130)
