"""The load generator's figures count only if it would notice a server that cheats."""

import time

import pytest

from benchmarks.case import Invalid, Run
from benchmarks.rig import load, stage

WATCHERS = 3
COUNTS = ("lost", "repeated", "reordered", "unexpected", "closed", "behind")


@pytest.mark.parametrize(
    ("sent", "fault"),
    [
        ([101, 102, 103], None),
        ([101, 103], "lost"),
        ([101, 102, 102, 103], "repeated"),
        ([102, 101, 103], "reordered"),
        ([100, 101, 102, 103], "unexpected"),
        ([101, 102], "closed"),
        ([101, 102], "behind"),
    ],
)
async def test_each_fault_is_counted_as_itself(sent, fault, tmp_path):
    owed = [stage.Write(revision, time.time_ns(), 0) for revision in (101, 102, 103)]
    async with (
        stage.simulated(Run(repeats=1, directory=tmp_path), pods=1) as cluster,
        load.watching(cluster.direct, cluster, WATCHERS) as crowd,
    ):
        for revision in sent:
            pod = {"metadata": {"resourceVersion": str(revision)}}
            cluster.sim.faults.inject("pods", {"type": "MODIFIED", "object": pod})
        if fault == "closed":
            cluster.sim.faults.close("pods")
        report = await crowd.settle(owed, patience=0.1 if fault == "behind" else 30)

    found = {name: count for name in COUNTS if (count := getattr(report, name))}
    if fault:
        assert found == {fault: WATCHERS}
        with pytest.raises(Invalid, match=f"{WATCHERS} (watchers )?{fault}"):
            report.require_whole()
    else:
        assert not found
        assert report.require_whole().deliveries == len(owed) * WATCHERS
