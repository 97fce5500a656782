"""How soon a write shows in a view, and what views cost in events and upstream watches."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from benchmarks.case import Case, Figures, Invalid, Row, Run, percentiles
from benchmarks.rig.cluster import metric
from benchmarks.rig.daemon import Daemon, serving
from benchmarks.rig.quiet import Timeline, delays, uneven_gaps
from benchmarks.rig.worker import fail, working
from examples.inventory.worker import SANDBOXES
from muxd_client import AsyncClient, AsyncWatch, Event, EventType, Selection
from muxd_client.views import Lookup, Manifest, Related, ViewDefinition
from tests.harness.api import Api, revision_of
from tests.harness.cluster import ControlPlane
from tests.harness.process import PATIENCE

PRIMARY, RELATED, UNWATCHED = "configmaps", "secrets", "serviceaccounts"
SAMPLES = 150
_SPAN = 10**8  # View revisions for each input revision.
_CHANGES = (EventType.ADDED, EventType.MODIFIED, EventType.DELETED)


def _related(primary: Manifest) -> Iterator[Lookup]:
    metadata = primary["metadata"]
    yield Lookup(RELATED, namespace=metadata["namespace"], labels=metadata["labels"])


def _build(primary: Manifest, related: Related) -> Iterator[Manifest]:
    status = {"related": len(related.of(RELATED))}
    yield {
        "metadata": {"name": primary["metadata"]["name"]},
        "spec": primary.get("data"),
        "status": status,
    }


APPLICATIONS = ViewDefinition(
    group="bench.example",
    version="v1",
    plural="applications",
    kind="Application",
    code_version="1",
    primary=Selection(PRIMARY, label_selector="app"),
    inputs=[RELATED],
    related=_related,
    build=_build,
    on_error=fail,
)


async def latency(run: Run, *, primaries: int = 2000, quiet: int = 200) -> AsyncIterator[Figures]:
    async with _cluster(run) as (api, muxd):
        await _populate(api, PRIMARY, primaries, "app")
        await _populate(api, RELATED, quiet, "app", stringData={"payload": "x" * 1024})
        await api.apply(UNWATCHED, "counter")
        with working(muxd, [APPLICATIONS]):
            watch, gaps = await _synced(muxd.client, APPLICATIONS, primaries), uneven_gaps()
            for _ in range(run.repeats):
                with muxd.process.timed() as usage:
                    async with asyncio.TaskGroup() as tasks:
                        arrived = tasks.create_task(_arrivals(watch))
                        written = await _write(api, primaries, gaps)
                yield {
                    **percentiles("write to delivery", delays(written, arrived.result())),
                    "muxd CPU, cores": usage.cpu / usage.wall,
                }


async def fan_out(run: Run, *, inventories: int = 200, each: int = 250) -> AsyncIterator[Figures]:
    data = {f"s{i}": "Running" for i in range(each)}
    async with _cluster(run) as (api, muxd):
        await _populate(api, PRIMARY, inventories, "inventory", data=data)
        began = time.monotonic()
        with working(muxd, _sandboxes):
            watch = await _synced(muxd.client, SANDBOXES, inventories * each)
            sent = time.monotonic()
            await api.patch(PRIMARY, "n7", {"data": {"s7": "Paused"}})
            events = [await _next_change(watch)]
            arrived = time.monotonic()
            # Whatever else that write caused comes before the next write's event.
            await api.patch(PRIMARY, "n8", {"data": {"last": "Running"}})
            while (event := await _next_change(watch)).name != "n8-last":
                events.append(event)
    if "n7-s7" not in (event.name for event in events):
        raise Invalid("the changed sandbox had no event")
    yield {
        "events": len(events),
        "write to delivery, ms": 1000 * (arrived - sent),
        "worker's start to snapshot, s": sent - began,
    }


async def sharing(run: Run, *, count: int = 30) -> AsyncIterator[Figures]:
    views = [replace(APPLICATIONS, plural=f"apps{i}", kind=f"App{i}") for i in range(count)]
    async with _cluster(run) as (api, muxd):
        await _populate(api, PRIMARY, 20, "app")
        before = await _open_watches(api)
        with working(muxd, views):
            watches = [await _synced(muxd.client, view, 20) for view in views]
            await api.apply(RELATED, "new", labels={"app": "7"})
            if {(await _next_change(watch)).name for watch in watches} != {"n7"}:
                raise Invalid("a view did not follow its related input")
            yield {"upstream watches": await _open_watches(api) - before}


@contextlib.asynccontextmanager
async def _cluster(run: Run) -> AsyncIterator[tuple[Api, Daemon]]:
    with ControlPlane() as cluster:
        async with cluster.api() as api, serving(run, cluster.kubeconfig) as muxd:
            yield api, muxd


def _sandboxes() -> list[ViewDefinition]:
    return [SANDBOXES]


async def _populate(api: Api, resource: str, count: int, label: str, **fields: Any) -> None:
    for i in range(count):
        metadata = {"name": f"n{i}", "labels": {label: str(i)}}
        await api.create(resource, {"metadata": metadata, **fields})


async def _synced(client: AsyncClient, view: ViewDefinition, expected: int) -> AsyncWatch:
    watch, seen = client.watch(view.name), 0
    async with asyncio.timeout(PATIENCE):
        while (event := await anext(watch)).type is not EventType.SYNCED:
            seen += event.type is EventType.ADDED
    if seen != expected:
        raise Invalid(f"the snapshot of {view.name} has {seen} objects, not {expected}")
    return watch


async def _next_change(watch: AsyncWatch) -> Event:
    try:
        async with asyncio.timeout(PATIENCE):
            while (event := await anext(watch)).type not in _CHANGES:
                if event.type is EventType.RESET:
                    raise Invalid(f"muxd sent {event}")
    except TimeoutError:
        raise Invalid("an event never arrived") from None
    return event


async def _write(api: Api, primaries: int, gaps: Iterator[float]) -> Timeline:
    """When each revision was sent. As for the hold, it never waits for a delivery."""
    written = []
    for gap in itertools.islice(gaps, SAMPLES):
        await asyncio.sleep(gap)
        stamp = {"stamp": str(time.monotonic_ns())}
        # This takes a revision that muxd never sees, so only a proof can release the next.
        await api.patch(UNWATCHED, "counter", {"metadata": {"labels": stamp}})
        name, sent = f"n{random.randrange(primaries)}", time.monotonic()
        written.append((revision_of(await api.patch(PRIMARY, name, {"data": stamp})), sent))
    return written


async def _arrivals(watch: AsyncWatch) -> Timeline:
    return [
        ((await _next_change(watch)).revision // _SPAN, time.monotonic()) for _ in range(SAMPLES)
    ]


async def _open_watches(api: Api) -> float:
    gauge = "apiserver_longrunning_requests"
    return await metric(api, gauge, resource=f"{PRIMARY}|{RELATED}", verb="WATCH")


CASES = (
    Case(
        name="view-latency",
        about="From a write to a view's watcher: 2,000 primaries and 200 quiet related objects",
        measure=latency,
        rows=[Row(ours="write to delivery p99, ms", at_most=300)],
    ),
    Case(
        name="view-fan-out",
        about="The events for changing one of 250 sandboxes in one of 200 inventories",
        measure=fan_out,
        rows=[Row(ours="events", at_most=1)],
    ),
    Case(
        name="view-sharing",
        about="The upstream watches for 30 views over the same two resources",
        measure=sharing,
        rows=[Row(ours="upstream watches", at_most=2)],
    ),
)
