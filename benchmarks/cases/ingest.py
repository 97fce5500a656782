"""What an event costs from the socket to the store and log, with nobody watching."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import msgspec

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import objects, stage
from benchmarks.rig.daemon import Daemon, following
from tests.harness.process import PATIENCE, Usage, spawn
from tests.harness.wait import until

COST = "muxd CPU per event, µs"
_PEER, _RATIO = "Watch CPU per event, µs", "times faster than Watch"
_PEER_EVENTS = 500  # It keeps nothing, so its cost does not depend on their number.


async def measure(run: Run, *, pods: int, events: int) -> AsyncIterator[Figures]:
    program = sys.executable, "-m", "benchmarks.peers.kubernetes_watch"
    async with (
        stage.simulated(run, pods) as cluster,
        following(run, cluster) as muxd,
        spawn("Watch", *program, cluster.direct.url) as peer,
    ):
        for _ in range(run.repeats):
            usages = {"muxd": (await burst(cluster, muxd, events), events)}
            question = {"after": cluster.revision - _PEER_EVENTS - 1, "events": _PEER_EVENTS}
            for name, models in ("Watch", True), ("Watch without models", False):
                answer = await peer.ask(question | {"models": models})
                usages[name] = Usage(**answer), _PEER_EVENTS
            figures = {"msgspec alone CPU per event, µs": 1e6 * _parsing()}
            for name, (usage, count) in usages.items():
                figures[f"{name} CPU per event, µs"] = 1e6 * usage.cpu / count
                figures[f"{name} wall time per event, µs"] = 1e6 * usage.wall / count
            yield figures | {_RATIO: figures[_PEER] / figures[COST]}


async def burst(
    cluster: stage.SimulatedStage,
    muxd: Daemon,
    events: int,
    aftermath: Callable[[], Awaitable[None]] | None = None,
) -> Usage:
    """The writes are made ahead and held back, so that muxd never waits for one.

    The wait for the `aftermath` is timed too.
    """
    sim = cluster.sim
    await until(lambda: sim.open_watches("pods"))
    sim.faults.hold("pods")
    for i in range(events):
        await cluster.write()
        if i % 1000 == 0:
            await asyncio.sleep(0)  # The simulator shares this event loop.
    sim.requests.clear()
    with muxd.process.timed() as usage:
        sim.faults.release("pods")
        async with asyncio.timeout(PATIENCE):
            # Asking for progress instead would set off proofs.
            while (await muxd.client.status()).sources[0].frontier < cluster.revision:
                await asyncio.sleep(0.05)
        if aftermath:
            await aftermath()
    if any("sendInitialEvents" in r.query or "limit" in r.query for r in sim.requests):
        raise Invalid("muxd listed, so it may not have read every event")
    return usage


def _parsing() -> float:
    line = msgspec.json.encode({"type": "MODIFIED", "object": objects.pod(0)})
    began = time.thread_time()
    for _ in range(2000):
        msgspec.json.decode(line)
    return (time.thread_time() - began) / 2000


_PEERS = (_PEER, "Watch without models CPU per event, µs", "msgspec alone CPU per event, µs")
FULL = Case(
    name="ingest",
    about="50,000 changes to 10,000 Pods, beside kubernetes-asyncio's Watch",
    measure=partial(measure, pods=10_000, events=50_000),
    rows=[Row(ours=COST, peers=_PEERS, judged=_RATIO, at_least=15)],
)
TENTH = Case(
    name="ingest-tenth",
    about="5,000 changes to 1,000 Pods",
    measure=partial(measure, pods=1000, events=5000),
    rows=[Row(ours=COST, peers=(_PEER,))],
)
