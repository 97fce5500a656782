"""Plays many seeds on every core. Exits 1 if any fails, with the first one's shrunk history."""

import argparse
import multiprocessing
import sys
from collections import Counter

from tests.simulation.script import write_script
from tests.simulation.shrink import report
from tests.simulation.world import play


def _try(seed: int) -> tuple[int, str, Counter[str]]:
    failure, reached, _ = play(write_script(seed))
    return seed, repr(failure) if failure else "", reached


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("seeds", nargs="?", default="1000", help="COUNT, or FIRST:END")
    parser.add_argument("--lines", type=int, default=80, help="of a failure's story")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    total, failed = Counter(), []
    with multiprocessing.Pool() as pool:
        for seed, failure, reached in pool.imap(_try, seeds, chunksize=10):
            total += reached
            if failure:
                print(f"seed {seed}: {failure}", flush=True)
                failed.append(seed)
    if failed:
        script = write_script(failed[0])
        print(report(script, play(script), options.lines))
    print(", ".join(f"{case}: {count}" for case, count in sorted(total.items())))
    print(f"{len(seeds)} histories, {total['faults']} faults, {len(failed)} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
