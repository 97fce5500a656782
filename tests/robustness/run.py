"""One run: a cluster, two replicas and their clients, taken through rounds of faults."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from tests.harness import go
from tests.harness.cluster import ControlPlane
from tests.robustness import report, subscriptions
from tests.robustness.checker import Verdict, check
from tests.robustness.evidence import CALM, REPLICAS, RESOURCES, Evidence, Fault, Mode, Round
from tests.robustness.faults import Injector
from tests.robustness.planted import BUGS
from tests.robustness.recorder import Recorder
from tests.robustness.replica import USERS, Replica
from tests.robustness.sdk_clients import GO_PROGRAM
from tests.robustness.truth import Truth
from tests.robustness.workload import Workload

_CALM_ROUNDS = 10  # At most. That outlasts muxd's longest pause between attempts.


@dataclass(frozen=True, kw_only=True)
class Scenario:
    seed: int
    mode: Mode
    rounds: Sequence[Sequence[Fault]]
    bug: str | None = None  # To plant in both replicas.
    patience: float = 120  # For every client to recover from a round, on a busy machine.

    @classmethod
    def exposing(cls, name: str, seed: int) -> Self:
        bug = BUGS[name]
        patience = 30 if "live" in bug.symptoms else cls.patience
        rounds = [[bug.fault]] * (1 if "used" in bug.symptoms else 10)  # That is judged last.
        return cls(seed=seed, mode=bug.mode, rounds=rounds, bug=name, patience=patience)


async def run(
    scenario: Scenario, failures: Path, progress: Callable[[str], object] = lambda _: None
) -> tuple[Evidence, Verdict]:
    """Stop after the first round with a violation, and save the run in `failures`."""
    go.build(GO_PROGRAM)
    async with contextlib.AsyncExitStack() as stack:
        # As JSON, what etcd holds can be compared with what clients get.
        cluster = stack.enter_context(
            ControlPlane(extra_args=["--storage-media-type=application/json"])
        )
        api = await stack.enter_async_context(cluster.api())
        truth, workload = Truth(cluster.etcd), Workload(api, cluster.etcd, scenario.seed)
        await stack.enter_async_context(_in_background(truth.follow()))
        await workload.allow(USERS, "reader", ["get", "list", "watch"])
        await workload.prepare()
        if scenario.mode == "marker":
            await workload.allow(USERS, "marker", ["patch"])
            for resource in RESOURCES:
                await workload.place_marker(resource)

        secrets = scenario.seed % 2 == 1  # Otherwise a restart mixes stored sources and new ones.
        replicas = [
            Replica(name, cluster, scenario.mode, scenario.bug, secrets=secrets)
            for name in REPLICAS
        ]
        for replica in replicas:
            await stack.enter_async_context(replica.running())
        recorders = subscriptions.recorders(scenario.mode, replicas, scenario.seed)
        injector = Injector(cluster, truth, workload, replicas, recorders)
        rounds: list[Round] = []
        began = time.monotonic()
        await stack.enter_async_context(_in_background(*(r.run() for r in recorders)))

        calm = [[CALM]] * _CALM_ROUNDS if scenario.mode in ("ledger", "marker") else []
        for faults in ([], *scenario.rounds, *calm):
            async with workload.running(), asyncio.TaskGroup() as tasks:
                for fault in faults:
                    tasks.create_task(injector.inject(fault))
            marks = await _settle(workload, recorders, scenario.patience)
            histories = [recorder.history() for recorder in recorders]
            rounds.append(Round([*faults] or [Fault("start")], began, time.monotonic(), marks))
            began = rounds[-1].ended
            evidence = Evidence(
                seed=scenario.seed,
                mode=scenario.mode,
                revision=await truth.catch_up(),
                truth=truth.changes.copy(),
                histories=histories,
                stored=tuple(r for r in RESOURCES if secrets or r != "secrets"),
                opened=[opened for r in replicas for opened in r.wiretap.opened],
                listings=[listing for r in replicas for listing in r.wiretap.listings],
                loads=[load for r in replicas for load in (*r.wiretap.loads, *r.builds())],
                gone=[gone for r in replicas for gone in r.wiretap.gone],
                silences=[silence for r in replicas for silence in r.wiretap.silences],
                arrivals=[arrival for r in replicas for arrival in r.wiretap.arrivals],
                bookmarks=[bookmark for r in replicas for bookmark in r.wiretap.bookmarks],
                starts=[start for r in replicas for start in r.starts()],
                rounds=rounds,
                crashes=[crash for replica in replicas for crash in replica.crashes()],
            )
            verdict = check(evidence)
            kinds = ", ".join(fault.kind for fault in rounds[-1].faults)
            progress(f"round {len(rounds) - 1}, {began - rounds[-1].began:.1f} s: {kinds}")
            unused = [violation.property == "used" for violation in verdict.violations]
            if not all(unused) or (CALM in faults and not unused):
                break
        if verdict.violations:
            report.save(failures, evidence, verdict, cluster.directory)
    return evidence, verdict


async def _settle(
    workload: Workload, recorders: Sequence[Recorder], patience: float
) -> dict[str, int]:
    """Write marks until every client reaches them without a reset, or time runs out.

    Each client is then past the start of every log, so no later reset is this round's doing.
    """
    for _ in range(5):
        resets = sum(recorder.resets for recorder in recorders)
        marks = await workload.mark()
        deadline = time.monotonic() + patience
        while not all(recorder.has_reached(marks) for recorder in recorders):
            if time.monotonic() > deadline:
                return marks
            await asyncio.sleep(0.02)
        if resets == sum(recorder.resets for recorder in recorders):
            break
    return marks


@contextlib.asynccontextmanager
async def _in_background(*coroutines: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """An exception in one of them ends the block."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
        yield
        for task in tasks:
            task.cancel()
