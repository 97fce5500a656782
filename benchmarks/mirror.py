"""How fast events get into a mirror, and whether the daemon or the SDK sets that pace.

The cluster is simulated, since kube-apiserver cannot take writes at these rates.
"""

import asyncio
import contextlib
import json
import os
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.case import Case, Invalid
from muxd.sim import Simulator
from muxd_client import AsyncClient, UnavailableError
from tests.harness import go
from tests.harness.process import free_ports
from tests.harness.wait import until

EVENTS = 100_000
CHANGING = 1_000  # The objects that the changes are spread over.
_DATA = {"payload": "x" * 750}  # Makes about 1 KB of JSON.
_PATIENCE = 120


async def measure(sdk: str) -> dict[str, float]:
    reader = [sys.executable, "-m", "benchmarks.mirror_reader"]
    if sdk == "go":
        reader = [str(go.build("clients/go/internal/mirrorbench"))]
    async with Simulator() as sim, _serving(sim) as (daemon, address):
        run = partial(_read, [*reader, "-server", address], daemon)
        async with AsyncClient(address, timeout=_PATIENCE) as client:
            await until(partial(_answers, daemon, client), _PATIENCE)
            last = await _write(sim, "secrets", EVENTS)
            await client.progress("secrets")
            figures = await run("snapshot", ["-resource", "secrets", "-until", str(last)])

            # Live: the writes are made ahead and held back, then reach the daemon all at once.
            cursor = (await client.list("configmaps")).cursor
            await until(lambda: sim.open_watches("configmaps"))
            sim.faults.hold("configmaps")
            last = await _write(sim, "configmaps", CHANGING)
            flags = ["-resource", "configmaps", "-until", str(last), "-cursor", cursor]
            async with asyncio.TaskGroup() as tasks:
                live = tasks.create_task(run("live", flags))
                await until(partial(_has_subscriber, client))
                sim.faults.release("configmaps")

            # The same changes again, now from the daemon's history.
            figures |= live.result() | await run("backlog", flags)
            if resets := (await client.status()).resets:
                raise Invalid(f"the daemon sent resets: {resets}")
    return figures


async def _write(sim: Simulator, resource: str, objects: int) -> int:
    for i in range(EVENTS):
        revision = sim.cluster.apply(resource, f"object-{i % objects}", data=_DATA)
        if i % 1000 == 0:
            await asyncio.sleep(0)  # The simulator shares this event loop.
    return revision


async def _read(
    reader: Sequence[str], daemon: Process, phase: str, flags: Sequence[str]
) -> dict[str, float]:
    before = _cpu_seconds(daemon)
    async with _child(*reader, *flags) as process:
        try:
            output, errors = await asyncio.wait_for(process.communicate(), _PATIENCE)
        except TimeoutError:
            raise Invalid(f"{phase}: the mirror did not finish") from None
    if process.returncode:
        raise Invalid(f"{phase}: {errors.decode().strip()}")
    result = json.loads(output)
    if result["events"] != EVENTS:
        raise Invalid(f"{phase}: the mirror got {result['events']} of {EVENTS} events")
    return {
        f"{phase} events, per s": round(EVENTS / result["seconds"]),
        f"{phase} time per event, µs": 1e6 * result["seconds"] / EVENTS,
        f"{phase} SDK CPU, µs": 1e6 * result["cpu_seconds"] / EVENTS,
        f"{phase} daemon CPU, µs": 1e6 * (_cpu_seconds(daemon) - before) / EVENTS,
    }


@contextlib.asynccontextmanager
async def _serving(sim: Simulator) -> AsyncIterator[tuple[Process, str]]:
    address = f"127.0.0.1:{free_ports(1)[0]}"
    with tempfile.TemporaryDirectory() as directory:
        kubeconfig = sim.write_kubeconfig(Path(directory, "kubeconfig"))
        serve = [sys.executable, "-m", "muxd", "serve", f"--kubeconfig={kubeconfig}"]
        listen = [f"--grpc-listen={address}", "--http-listen=127.0.0.1:0"]
        async with _child(*serve, *listen) as daemon:
            yield daemon, address


@contextlib.asynccontextmanager
async def _child(*command: str) -> AsyncIterator[Process]:
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def _answers(daemon: Process, client: AsyncClient) -> bool:
    if daemon.returncode is not None:
        _, errors = await daemon.communicate()
        raise Invalid(f"the daemon exited: {errors.decode().strip()}")
    with contextlib.suppress(UnavailableError):
        await client.ping()
        return True
    return False


async def _has_subscriber(client: AsyncClient) -> bool:
    return bool((await client.status()).subscriptions)


def _cpu_seconds(process: Process) -> float:
    try:
        fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    except OSError as error:
        raise Invalid(f"cannot read the daemon's CPU time: {error}") from None
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


CASES = tuple(
    Case(
        name=f"mirror-{sdk.lower()}",
        about=f"Events into a {sdk} mirror, which aims at {rate:,} a second",
        measure=partial(measure, sdk.lower()),
        at_most={
            f"{phase} time per event, µs": 1e6 / rate for phase in ("snapshot", "live", "backlog")
        },
    )
    for sdk, rate in (("Python", 30_000), ("Go", 100_000))
)
