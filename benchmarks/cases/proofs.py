"""What proving one quiet source complete costs kube-apiserver."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import quiet
from benchmarks.rig.cluster import metric
from muxd_client import AsyncWatch, Selection
from tests.harness.process import Usage

_RATE = 25  # Several to each proof, so that one is always wanted.
# Writes without proofs, and with them: enough that the first and last proof count for little.
_ALONE, _ORDERED = 125, 250
_IDLE_SECONDS = 6  # Longer than the time between the bookmarks that muxd sends.
_COST, _WRITES = "proofs' CPU in kube-apiserver, cores", "the writes alone, cores"
_IDLE = "requests while idle"


async def measure(run: Run, *, pods: int) -> AsyncIterator[Figures]:
    """The same writes, with a subscriber to the busy resource alone and then to both."""
    busy = Selection(quiet.BUSY, namespaces="default")
    async with quiet.scene(run, pods) as scene:
        watch, _ = await scene.subscribe()
        await scene.apiserver.calm()
        before = await _reads(scene)
        with scene.apiserver.timed() as idle:
            await asyncio.sleep(_IDLE_SECONDS)
        yield {
            _IDLE: await _reads(scene) - before,
            "kube-apiserver CPU while idle, cores": idle.cpu / idle.wall,
        }
        await watch.close()

        for _ in range(run.repeats):
            alone = await _write(scene, scene.muxd.client.watch(busy, now=True), _ALONE)
            before, began = await scene.proof_requests(), time.monotonic()
            both = scene.muxd.client.watch(busy, quiet.QUIET, now=True)
            ordered = await _write(scene, both, _ORDERED)
            requests = (await scene.proof_requests() - before) / (time.monotonic() - began)
            yield {
                _COST: (ordered.cpu - alone.cpu * _ORDERED / _ALONE) / ordered.wall,
                _WRITES: alone.cpu / alone.wall,
                "proof requests, per s": requests,
            }


async def _write(scene: quiet.Scene, watch: AsyncWatch, count: int) -> Usage:
    """kube-apiserver's CPU under steady writes, all of which the watch must deliver."""
    await anext(watch)  # The bookmark that it opens with.
    written = []
    async with asyncio.TaskGroup() as tasks:
        released = tasks.create_task(quiet.record(quiet.changes(watch), count))
        began = time.monotonic()
        with scene.muxd.process.timed(), scene.apiserver.timed() as usage:
            for i in range(1, count + 1):
                written.append(await scene.write())
                await asyncio.sleep(began + i / _RATE - time.monotonic())
    await watch.close()
    quiet.delays(written, released.result())
    return usage


async def _reads(scene: quiet.Scene) -> float:
    """By kube-apiserver's own count. Every kind of proof begins with a list."""
    resources = f"{quiet.BUSY}|{quiet.QUIET}"
    return await metric(scene.api, "apiserver_request_total", resource=resources, verb="LIST|GET")


CASES = [
    Case(
        name=f"proofs-{pods}",
        about=f"What proofs of {pods:,} quiet Pods cost kube-apiserver, busy and idle",
        measure=partial(measure, pods=pods),
        rows=[Row(ours=_COST, peers=(_WRITES,), at_most=0.1), Row(ours=_IDLE, at_most=0)],
    )
    for pods in (20, 200, 2000, 20_000)
]
