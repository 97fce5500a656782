"""How long muxd holds a busy resource's events while it proves a quiet one complete."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from functools import partial
from typing import Literal

from benchmarks.case import Case, Figures, Invalid, Row, Run, percentiles
from benchmarks.rig import quiet
from tests.harness.api import Api, revision_of

_SAMPLES = 150
_PEER = "waiting for a bookmark at least, s"


async def measure(
    run: Run, *, pods: int, etcd: Literal["3.6", "3.4"], proofs: str
) -> AsyncIterator[Figures]:
    async with quiet.scene(run, pods, etcd=etcd, proofs=proofs) as scene:
        watch, start = await scene.subscribe()
        await scene.apiserver.calm()
        merged, gaps, began = quiet.changes(watch), quiet.uneven_gaps(), time.monotonic()
        async with (
            contextlib.aclosing(_direct(scene.api, start)) as direct,
            asyncio.TaskGroup() as tasks,
        ):
            bookmark = tasks.create_task(_next_bookmark(scene.api, start))
            rounds = [await _round(scene, direct, merged, gaps) for _ in range(run.repeats)]
            waited = (bookmark.result() if bookmark.done() else time.monotonic()) - began
            bookmark.cancel()
    for figures in (*rounds, {_PEER: waited}):
        yield figures


async def _round(
    scene: quiet.Scene,
    direct: AsyncIterator[int],
    merged: AsyncIterator[int],
    gaps: Iterator[float],
) -> Figures:
    requests, written = await scene.proof_requests(), []
    with scene.muxd.process.timed() as usage:
        async with asyncio.TaskGroup() as tasks:
            seen, released = (
                tasks.create_task(quiet.record(r, _SAMPLES)) for r in (direct, merged)
            )
            # It never waits for a delivery, which would lock the writes to the proofs' rhythm.
            for gap in itertools.islice(gaps, _SAMPLES):
                await asyncio.sleep(gap)
                written.append(await scene.write())
    return {
        **percentiles("hold", quiet.delays(seen.result(), released.result())),
        **percentiles("write to delivery", quiet.delays(written, released.result())),
        "proof requests, per s": (await scene.proof_requests() - requests) / usage.wall,
        "muxd CPU, cores": usage.cpu / usage.wall,
    }


async def _direct(api: Api, start: int) -> AsyncGenerator[int]:
    watch = api.watch(quiet.BUSY, "default", resourceVersion=start)
    async with contextlib.aclosing(watch) as events:
        async for event in events:
            if event["type"] != "MODIFIED":
                raise Invalid(f"the direct watch sent {event}")
            yield revision_of(event["object"])


async def _next_bookmark(api: Api, start: int) -> float:
    """When a merge that asked for no proofs could first have released anything."""
    watch = api.watch(quiet.QUIET, resourceVersion=start, allowWatchBookmarks=True)
    async with contextlib.aclosing(watch) as events:
        async for event in events:
            if event["type"] == "BOOKMARK" and revision_of(event["object"]) > start:
                return time.monotonic()
    raise Invalid("the watch for bookmarks ended")


def _case(
    pods: int, limit: float | None, *, etcd: Literal["3.6", "3.4"] = "3.6", proofs: str = "all"
) -> Case:
    variant = f"-etcd{etcd}" if etcd != "3.6" else f"-{proofs}" if proofs != "all" else ""
    return Case(
        name=f"hold-{pods}{variant}",
        about=f"The hold beside {pods:,} quiet Pods, on etcd {etcd}, with --proofs={proofs}",
        measure=partial(measure, pods=pods, etcd=etcd, proofs=proofs),
        rows=[Row(ours="hold p99, ms", peers=(_PEER,), at_most=limit)],
    )


CASES = (
    _case(20, 150),
    _case(200, 150),
    _case(2000, 600),
    _case(20_000, 2500),
    _case(200, 250, etcd="3.4"),
    _case(200, None, proofs="stream"),
)
