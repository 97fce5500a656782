"""Checks muxd's clients against etcd's own history, under faults. Exits 1 on a violation."""

import argparse
import asyncio
import sys
from pathlib import Path
from typing import get_args

from tests.robustness import faults, planted, report
from tests.robustness.checker import check
from tests.robustness.evidence import Mode
from tests.robustness.run import Scenario, run

_FAULTS = 24


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.robustness", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, nargs="+", default=[1, 2], help="one run each (default: 1 2)")
    add("--mode", "--proofs", nargs="+", choices=get_args(Mode), default=get_args(Mode),
        help="default: a run in each")  # fmt: skip
    add("--faults", type=int, help=f"per run (default: every kind, and at least {_FAULTS})")
    kinds = (*faults.KINDS, *faults.LEDGER_KINDS, *faults.MARKER_KINDS)
    add("--kinds", nargs="+", choices=kinds, default=kinds, metavar="KIND",
        help="of fault, in the modes that have them: %(choices)s")  # fmt: skip
    add("--planted", nargs="*", choices=list(planted.BUGS), metavar="BUG",
        help="instead, require that each bug, by default all, is caught: %(choices)s")  # fmt: skip
    add("--recheck", type=Path, metavar="DIR", help="instead, judge a saved run again")
    add("--output", type=Path, default=Path(".robustness"), metavar="DIR",
        help="where failed runs are saved (default: %(default)s)")  # fmt: skip
    arguments = parser.parse_args()
    by_mode = {m: [k for k in faults.kinds_of(m) if k in arguments.kinds] for m in arguments.mode}
    arguments.kinds = {mode: kinds for mode, kinds in by_mode.items() if kinds}
    if not arguments.kinds:
        parser.error("none of those modes has any of those kinds of fault")
    return arguments


async def _soak(arguments: argparse.Namespace) -> bool:
    injected = checked = failed = 0
    for seed in arguments.seed:
        for mode, kinds in arguments.kinds.items():
            count = max(_FAULTS, len(kinds)) if arguments.faults is None else arguments.faults
            # Or every mode would get the same faults.
            rounds = faults.plan(f"{seed} {mode}", count, kinds)
            saved = arguments.output / f"seed-{seed}-{mode}"
            scenario = Scenario(seed=seed, mode=mode, rounds=rounds)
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
