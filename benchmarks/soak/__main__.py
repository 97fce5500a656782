"""Churns objects, subscribers and sources, and exits 1 unless what muxd holds levels off."""

import argparse
import asyncio
import sys
import time
from collections import Counter

from benchmarks.soak.daemon import HISTORY_BYTES, Daemon
from benchmarks.soak.objects import Objects
from benchmarks.soak.verdict import Sample, at_rest, quarters, under_load
from benchmarks.soak.visits import Visits
from tests.harness.cluster import ControlPlane
from tests.harness.tools import Missing

_PRIMING_SECONDS = 20  # Starts whatever muxd starts once and keeps, such as the view.
_RESTING_SECONDS = 40  # Longer than an idle connection to the API server is kept.
_SAMPLING_SECONDS = 2
# What depends on timing, and so could cease to happen unnoticed.
_REQUIRED = (
    *("gRPC events", "gRPC resumes", "stopped gRPC readers dropped"),
    *("HTTP events", "HTTP resumes", "stopped HTTP readers dropped"),
    "CRDs installed and removed",
)


async def churn(daemon: Daemon, objects: Objects, visits: Visits, seconds: float) -> list[Sample]:
    samples, start = [], time.monotonic()
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(visits.repeat(visit)) for visit in visits.visitors()]
        tasks.append(group.create_task(objects.churn()))
        while time.monotonic() - start < seconds:
            await asyncio.sleep(_SAMPLING_SECONDS)
            samples.append(await daemon.sample())
            if len(samples) % 30 == 0:
                print(_row(f"{time.monotonic() - start:.0f} s", samples[-1]), flush=True)
        for task in tasks:
            task.cancel()
    return samples


async def rest(daemon: Daemon) -> Sample:
    """The least of several samples, since a reopened watch leaves a connection pooled for 15 s."""
    await asyncio.sleep(_RESTING_SECONDS)
    samples = []
    for _ in range(60):
        samples.append(await daemon.sample())
        await asyncio.sleep(1)
    return Sample(*map(min, zip(*samples, strict=True)))


async def soak(cluster: ControlPlane, daemon: Daemon, minutes: float) -> bool:
    done: Counter[str] = Counter()
    async with daemon.running(), cluster.api() as api:
        objects, visits = Objects(api, done), Visits(daemon, api, done)
        await objects.populate()
        await churn(daemon, objects, visits, _PRIMING_SECONDS)
        before = await rest(daemon)
        done.clear()
        print(f"{'':<12}{'memory, MiB':>12}{'tasks':>12}{'descriptors':>12}{'sources':>12}")
        print(_row("at rest", before), flush=True)
        samples = await churn(daemon, objects, visits, 60 * minutes)
        after = await rest(daemon)

    print(_row("at rest", after))
    for number, medians in enumerate(quarters(samples), 1):
        print(_row(f"quarter {number}", medians))
    print("", *(f"{count:>9,} {what}" for what, count in sorted(done.items())), "", sep="\n")
    checks = [*under_load(samples), *at_rest(before, after)]
    for check in checks:
        figures = f"{check.before:>7.1f} to {check.after:>6.1f}, at most {check.most:>6.1f}"
        print(f"{check.name:<20}{figures}: {'level' if check.passed else 'GROWING'}")

    faults = [f"there were no {what}" for what in _REQUIRED if not done[what]]
    if quarters(samples)[1].history < 0.9 * HISTORY_BYTES:
        faults.append("the history was not full by the second quarter")
    if traceback := daemon.first_traceback():
        faults.append(f"muxd logged an exception:\n{traceback}")
    for fault in faults:
        print(f"FAILED: {fault}")
    return not faults and all(check.passed for check in checks)


def _row(title: str, sample: Sample) -> str:
    counts = (sample.tasks, sample.descriptors, sample.sources)
    return f"{title:<12}{sample.memory:>12.1f}" + "".join(f"{count:>12g}" for count in counts)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="at least 1; default: 20")
    parser.add_argument("--leak", action="store_true", help="plant a leak, to see the run fail")
    arguments = parser.parse_args()
    if not arguments.minutes >= 1:
        parser.error("--minutes must be at least 1")
    if sys.platform != "linux":
        parser.error("muxd reports its memory and descriptors only on Linux")
    try:
        with ControlPlane() as cluster:
            daemon = Daemon(cluster, leaky=arguments.leak)
            return 0 if asyncio.run(soak(cluster, daemon, arguments.minutes)) else 1
    except Missing as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
