"""About a minute of seeded histories. `python -m tests.simulation` plays many more."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.script import FAULTS, write_script
from tests.simulation.shrink import report
from tests.simulation.world import play

SEEDS = 200
CASES = [
    *FAULTS,
    *("revision order", "per-source order", "narrowed sources", "fresh list", "unordered"),
    *("entered the selector", "left the selector", "snapshot of several batches"),
    *("disconnect inside a snapshot", "disconnect inside a batch", "cut inside a revision"),
    *("resume inside a revision", "resume on another replica", "blind spot"),
    *("proof", "exact proof", "exact list", "compacted list", "late answer", "polled change"),
    *("bridged", "stored source", "lost writes", "marker", "ledger: sound", "watch ends: idle cut"),
    *("backfilled", "sparse revisions", "bumped restore", "another cluster"),
    *("batch of a settled source", "batch of a settled merge", "hold of a settled merge"),
    *("watermark carried", "list by labels", "earliest list", "last change"),
    *(f"watch ends: {how}" for how in ("cut", "close", "410", "garbage", "silence")),
    *(f"refusal {status}" for status in (403, 429, 500, 503)),
    *(f"STATUS {state}" for state in ("stale", "stalled", "syncing", "missing", "forbidden")),
    *(f"RESET {why}" for why in ("expired", "relisted", "late", "diverged", "stale", "ahead")),
    *(f"RESET {why}" for why in ("cluster", "restored", "snapshot")),
]


@pytest.mark.timeout(600)
def test_every_promise_is_kept():
    reached = Counter()
    for seed in range(SEEDS):
        outcome = play(script := write_script(seed))
        if outcome.failure:
            pytest.fail(report(script, outcome), pytrace=False)
        reached += outcome.reached
    assert [case for case in CASES if reached[case] < 3] == [], "the runs were too tame"


def test_a_seed_tells_the_same_story_in_any_process():
    program = """
from tests.simulation.script import write_script
from tests.simulation.world import play
for seed in range(12):
    print([tuple(map(str, line)) for line in play(write_script(seed)).story])
"""

    def story(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", program], env=environment)

    first = story("1")
    assert b"RESET" in first
    assert first == story("2")
