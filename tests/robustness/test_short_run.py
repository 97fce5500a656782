"""A short run in each mode, of the faults that heal quickly."""

import pytest

from tests.robustness import faults, report
from tests.robustness.run import Scenario, run

SEED = 18
KINDS = {
    "all": ("hold", "garble", "kill-worker", "pause-muxd", "expire-token", "compact"),
    "stream": ("kill-muxd", "cut", "rewind-stored", "delay", "throttle", "pause-etcd"),
    "ledger": ("kill-relay", "compact-ledger", "stall-ledger"),
    "marker": ("delete-marker", "forbid-marker"),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", KINDS)
async def test_no_promise_is_broken(mode, tmp_path):
    rounds = faults.plan(SEED, len(KINDS[mode]), KINDS[mode])
    evidence, verdict = await run(Scenario(seed=SEED, mode=mode, rounds=rounds), tmp_path)
    assert not verdict.violations, f"{report.describe(evidence, verdict)}\nSaved in {tmp_path}"
