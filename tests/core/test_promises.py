"""Promises 1 to 5, liveness, and a cause for every reset, over seeded runs of the real core.

MUXD_SEEDS=20000 runs more seeds. MUXD_SEEDS=417:418 runs just seed 417.
"""

import os
from collections import Counter

import pytest

from tests.core.model.world import run

QUICK = 150

CASES = [
    "revision order",
    "per-source order",
    "narrowed sources",
    "shared feed",
    "entered the selector",
    "left the selector",
    "cut inside a revision",
    "replay",
    "410",
    "403",
    "restart",
    "snapshot of several batches",
    "disconnect inside a snapshot",
    "disconnect inside a batch",
    "resume inside a revision",
    "resume on another replica",
    "not reached",
    "need DOMAIN",
    "need FRONTIER",
    "need SNAPSHOT",
    "need CERTAIN",
    "BOOKMARK",
    "RESET expired",
    "RESET relisted",
    "RESET snapshot",
]
LIST_CASES = ["list matches", "list differs", "exact list is compacted"]
BLIND_CASES = ["blind spot", "late event", "RESET late"]


def seeds() -> range:
    return range(*map(int, os.environ.get("MUXD_SEEDS", str(QUICK)).split(":")))


def run_all(*, lists: bool, expect: list[str]) -> Counter[str]:
    reached = sum((run(seed, lists=lists) for seed in seeds()), Counter())
    if len(seeds()) >= QUICK:
        assert [case for case in expect if reached[case] < 3] == [], "the runs were too tame"
    return reached


@pytest.mark.timeout(180 + len(seeds()) // 10)
def test_without_lists_nothing_is_ever_missed():
    reached = run_all(lists=False, expect=CASES)
    assert not any(reached[case] for case in LIST_CASES + BLIND_CASES)


@pytest.mark.timeout(180 + len(seeds()) // 10)
def test_with_lists_only_the_blind_spot_is_missed():
    reached = run_all(lists=True, expect=CASES + LIST_CASES + BLIND_CASES)
    print(f"{reached['blind spot']} changes or snapshot entries fell into the blind spot")


def test_a_seed_always_tells_the_same_story():
    assert run(7, lists=True) == run(7, lists=True)
