"""How long muxd holds a busy resource's events while it proves a quiet one complete."""

import asyncio
import base64
import contextlib
import random
import time
from collections.abc import AsyncGenerator
from functools import partial
from typing import Literal

from benchmarks.case import Case, Invalid, spread
from benchmarks.daemon import serving
from muxd_client import AsyncClient, AsyncWatch, EventType, Selection
from tests.harness.api import Api, revision_of
from tests.harness.cluster import ControlPlane

BUSY, QUIET, UNWATCHED = "configmaps", "secrets", "serviceaccounts"
SAMPLES = 500
_PATIENCE = 30

# Revisions, each with the time at which it was seen, in that order.
Timeline = list[tuple[int, float]]


async def measure(
    *, etcd: Literal["3.6", "3.4"], quiet: int, pace: float, proofs: str = "all"
) -> dict[str, float]:
    """`pace` is about how many seconds pass between proofs. It scales the gaps between writes."""
    with ControlPlane(etcd=etcd) as cluster, serving(cluster, f"--proofs={proofs}") as address:
        async with cluster.api() as api, AsyncClient(address) as client:
            await _populate(api, quiet)
            watch = client.watch(Selection(BUSY, namespaces="default"), QUIET)
            start = await _snapshot(watch, quiet)

            began, proofs_before = time.monotonic(), await _proof_requests(client)
            async with asyncio.TaskGroup() as tasks:
                reading_direct = tasks.create_task(_record(_direct(api, start)))
                reading_merged = tasks.create_task(_record(_merged(watch)))
                written = await _write(api, pace)
            direct, merged = reading_direct.result(), reading_merged.result()
            requests = await _proof_requests(client) - proofs_before
            elapsed = time.monotonic() - began

    return {
        "samples": len(merged),
        **spread("hold", _delays(direct, merged)),
        **spread("write to delivery", _delays(written, merged)),
        "writes, per s": len(written) / elapsed,
        "proof requests, per s": requests / elapsed,
    }


async def _populate(api: Api, quiet: int) -> None:
    data = {"payload": base64.b64encode(bytes(1024)).decode()}
    for i in range(quiet):
        await api.create(QUIET, {"metadata": {"name": f"quiet-{i}"}, "data": data})
    for resource in BUSY, UNWATCHED:
        await api.apply(resource, "counter")


async def _snapshot(watch: AsyncWatch, quiet: int) -> int:
    """Read past the snapshot, and return its revision."""
    seen = 0
    async with asyncio.timeout(_PATIENCE):
        while (event := await anext(watch)).type is not EventType.SYNCED:
            seen += event.type is EventType.ADDED and event.resource == QUIET
    if seen != quiet:
        raise Invalid(f"the snapshot has {seen} quiet objects, not {quiet}")
    return event.revision


async def _write(api: Api, pace: float) -> Timeline:
    """Never waits for a delivery, which would lock the writes to the rhythm of the proofs."""
    gaps = random.Random(0)
    written = []
    for i in range(SAMPLES):
        # Log-uniform: bursts within one proof interval, and pauses longer than one.
        await asyncio.sleep(pace / 100 * 250 ** gaps.random())
        change = {"metadata": {"labels": {"count": str(i)}}}
        # This takes a revision that muxd never sees, so only a proof can release the next.
        await api.patch(UNWATCHED, "counter", change)
        sent = time.monotonic()
        written.append((revision_of(await api.patch(BUSY, "counter", change)), sent))
    return written


async def _direct(api: Api, start: int) -> AsyncGenerator[int]:
    async with contextlib.aclosing(api.watch(BUSY, "default", resourceVersion=start)) as events:
        async for event in events:
            if event["type"] != "MODIFIED":
                raise Invalid(f"the direct watch sent {event}")
            yield revision_of(event["object"])


async def _merged(watch: AsyncWatch) -> AsyncGenerator[int]:
    async for event in watch:
        if event.type is EventType.MODIFIED:
            yield event.revision
        elif event.type not in (EventType.BOOKMARK, EventType.STATUS):
            raise Invalid(f"muxd sent {event}")


async def _record(revisions: AsyncGenerator[int]) -> Timeline:
    arrivals: Timeline = []
    try:
        async with contextlib.aclosing(revisions):
            while len(arrivals) < SAMPLES:
                async with asyncio.timeout(_PATIENCE):
                    arrivals.append((await anext(revisions), time.monotonic()))
    except (TimeoutError, StopAsyncIteration):
        raise Invalid(f"a watch stopped after {len(arrivals)} of {SAMPLES} events") from None
    return arrivals


def _delays(earlier: Timeline, later: Timeline) -> list[float]:
    if [revision for revision, _ in earlier] != [revision for revision, _ in later]:
        raise Invalid("events were lost, repeated or reordered")
    return [end - start for (_, start), (_, end) in zip(earlier, later, strict=True)]


async def _proof_requests(client: AsyncClient) -> int:
    return sum(sum(source.proofs.values()) for source in (await client.status()).sources)


CASES = (
    Case(
        name="hold-20",
        about="The hold beside 20 quiet objects, on etcd 3.6",
        measure=partial(measure, etcd="3.6", quiet=20, pace=0.1),
    ),
    Case(
        name="hold-200",
        about="The hold beside 200 quiet objects, on etcd 3.6",
        measure=partial(measure, etcd="3.6", quiet=200, pace=0.1),
        at_most={"hold p99, ms": 250},
    ),
    Case(
        name="hold-200-etcd3.4",
        about="The hold beside 200 quiet objects, on etcd 3.4",
        measure=partial(measure, etcd="3.4", quiet=200, pace=0.1),
        at_most={"hold p99, ms": 250},
    ),
    Case(
        name="hold-2000",
        about="The hold beside 2,000 quiet objects, on etcd 3.6",
        measure=partial(measure, etcd="3.6", quiet=2000, pace=0.4),
        at_most={"hold p99, ms": 600},
    ),
    Case(
        name="hold-200-stream",
        about="The hold beside 200 quiet objects, on etcd 3.6, with --proofs=stream",
        measure=partial(measure, etcd="3.6", quiet=200, pace=1, proofs="stream"),
    ),
)
