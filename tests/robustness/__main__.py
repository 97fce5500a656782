"""Checks muxd's clients against etcd's own history, under faults. Exits 1 on a violation."""

import argparse
import asyncio
import sys
from pathlib import Path
from typing import get_args

from tests.robustness import faults, planted, report
from tests.robustness.checker import check
from tests.robustness.evidence import Proofs
from tests.robustness.run import Scenario, run


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.robustness", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, nargs="+", default=[1, 2, 3], help="one run each (default: 1 2 3)")
    add("--proofs", choices=get_args(Proofs), help="default: a run in each mode")
    add("--faults", type=int, default=2 * len(faults.KINDS), help="per run (default: %(default)s)")
    add("--kinds", nargs="+", choices=faults.KINDS, default=faults.KINDS, metavar="KIND",
        help="of fault: %(choices)s")  # fmt: skip
    add("--planted", nargs="*", choices=list(planted.BUGS), metavar="BUG",
        help="instead, require that each bug, by default all, is caught: %(choices)s")  # fmt: skip
    add("--recheck", type=Path, metavar="DIR", help="instead, judge a saved run again")
    add("--output", type=Path, default=Path(".robustness"), metavar="DIR",
        help="where failed runs are saved (default: %(default)s)")  # fmt: skip
    return parser.parse_args()


async def _soak(arguments: argparse.Namespace) -> bool:
    injected = checked = failed = 0
    for seed in arguments.seed:
        for proofs in [arguments.proofs] if arguments.proofs else get_args(Proofs):
            rounds = faults.plan(seed, arguments.faults, arguments.kinds)
            saved = arguments.output / f"seed-{seed}-{proofs}"
            scenario = Scenario(seed=seed, proofs=proofs, rounds=rounds)
            evidence, verdict = await run(scenario, saved, lambda s: print(s, file=sys.stderr))
            print(report.describe(evidence, verdict), flush=True)
            if verdict.violations:
                print(f"Saved in {saved}", flush=True)
            injected += report.count_faults(evidence)
            checked += verdict.checked
            failed += bool(verdict.violations)
    print(f"In all: {injected} faults, {checked:,} deliveries checked, {failed} runs failed")
    return not failed


async def _hunt(arguments: argparse.Namespace) -> bool:
    missed = 0
    for name in arguments.planted or planted.BUGS:
        _, verdict = await run(Scenario.exposing(name, arguments.seed[0]), arguments.output / name)
        symptoms = planted.BUGS[name].symptoms
        if caught := next((v for v in verdict.violations if v.property in symptoms), None):
            print(f"caught {name}: {caught.property}: {caught.detail}", flush=True)
        else:
            others = ", ".join(sorted({v.property for v in verdict.violations})) or "nothing"
            print(f"MISSED {name}: expected {' or '.join(symptoms)}, found {others}", flush=True)
            missed += 1
    return not missed


def main() -> int:
    arguments = _arguments()
    if arguments.recheck:
        evidence = report.load(arguments.recheck)
        verdict = check(evidence)
        print(report.describe(evidence, verdict))
        return 1 if verdict.violations else 0
    passed = asyncio.run(_soak(arguments) if arguments.planted is None else _hunt(arguments))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
