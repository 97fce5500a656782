"""How fast events get into a mirror, and whether the daemon or the SDK sets that pace.

The cluster is simulated, since kube-apiserver cannot take writes at these rates.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Sequence
from functools import partial

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig.daemon import serving
from muxd.sim import Simulator
from muxd_client import AsyncClient
from tests.harness import go
from tests.harness.process import PATIENCE, Process, spawn
from tests.harness.wait import until

EVENTS = 100_000
CHANGING = 1_000  # The objects that the changes are spread over.
_DATA = {"payload": "x" * 750}  # Makes about 1 KB of JSON.


async def measure(run: Run, *, sdk: str) -> AsyncIterator[Figures]:
    reader = [sys.executable, "-m", "benchmarks.rig.mirror_reader"]
    if sdk == "Go":
        reader = [str(go.build("clients/go/internal/mirrorbench"))]
    async with (
        Simulator() as sim,
        serving(run, sim.write_kubeconfig(run.directory / "kubeconfig")) as muxd,
    ):
        client = muxd.client
        read = partial(_read, [*reader, "-server", muxd.grpc.address], muxd.process)
        snapshot = ["-resource", "secrets", "-until", str(await _write(sim, "secrets", EVENTS))]
        await client.progress("secrets")
        for _ in range(run.repeats):
            yield await read("snapshot", snapshot)

            # Live: the writes are made ahead and held back, then reach the daemon all at once.
            cursor = (await client.list("configmaps")).cursor
            await until(lambda: sim.open_watches("configmaps"))
            sim.faults.hold("configmaps")
            last = await _write(sim, "configmaps", CHANGING)
            flags = ["-resource", "configmaps", "-until", str(last), "-cursor", cursor]
            async with asyncio.TaskGroup() as tasks:
                live = tasks.create_task(read("live", flags))
                await until(partial(_has_subscriber, client), PATIENCE)
                sim.faults.release("configmaps")
            yield live.result()

            # The same changes again, now from the daemon's history.
            yield await read("backlog", flags)
            if resets := (await client.status()).resets:
                raise Invalid(f"the daemon sent resets: {resets}")


async def _write(sim: Simulator, resource: str, objects: int) -> int:
    for i in range(EVENTS):
        revision = sim.cluster.apply(resource, f"object-{i % objects}", data=_DATA)
        if i % 1000 == 0:
            await asyncio.sleep(0)  # The simulator shares this event loop.
    return revision


async def _read(reader: Sequence[str], muxd: Process, phase: str, flags: Sequence[str]) -> Figures:
    with muxd.timed() as usage:
        async with spawn("the mirror", *reader, *flags) as mirror:
            result = await mirror.hear()
    if result["events"] != EVENTS:
        raise Invalid(f"{phase}: the mirror got {result['events']} of {EVENTS} events")
    return {
        f"{phase} events, per s": EVENTS / result["seconds"],
        f"{phase} SDK CPU per event, µs": 1e6 * result["cpu_seconds"] / EVENTS,
        f"{phase} muxd CPU per event, µs": 1e6 * usage.cpu / EVENTS,
    }


async def _has_subscriber(client: AsyncClient) -> bool:
    return bool((await client.status()).subscriptions)


CASES = [
    Case(
        name=f"mirror-{sdk.lower()}",
        about=f"Events of 1 KB into a {sdk} mirror",
        measure=partial(measure, sdk=sdk),
        rows=[
            Row(ours=f"{phase} events, per s", at_least=rate)
            for phase in ("snapshot", "live", "backlog")
        ],
    )
    for sdk, rate in (("Python", 30_000), ("Go", 100_000))
]
