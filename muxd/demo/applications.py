"""A view that joins each release with its monitor."""

import asyncio
import contextlib
from collections.abc import Iterator

from muxd.demo.race import Say
from muxd.demo.stage import MONITORS, RELEASES, Stage, write_monitor, write_release
from muxd_client import AsyncClient, AsyncWatch, Event, EventType
from muxd_client.views import AsyncWorker, Lookup, Manifest, Related, ViewDefinition


def _related(release: Manifest) -> Iterator[Lookup]:
    metadata = release["metadata"]
    yield Lookup(MONITORS.name, namespace=metadata["namespace"], name=metadata["name"])


def _build(release: Manifest, related: Related) -> Iterator[Manifest]:
    ready = sum(monitor["status"]["ready"] for monitor in related.of(MONITORS.name))
    name = release["metadata"]["name"]
    yield {"metadata": {"name": name}, "spec": release["spec"], "status": {"ready": ready}}


def _on_error(release: Manifest, error: str) -> Iterator[Manifest]:
    yield {"metadata": {"name": release["metadata"]["name"]}, "status": {"error": error}}


APPLICATIONS = ViewDefinition(
    group=RELEASES.group,
    version="v1",
    plural="applications",
    kind="Application",
    code_version="1",
    primary=RELEASES.name,
    inputs=[MONITORS.name],
    related=_related,
    build=_build,
    on_error=_on_error,
)


def served(stage: Stage) -> contextlib.AbstractAsyncContextManager[None]:
    return AsyncWorker(str(stage.daemon.grpc_address), APPLICATIONS).running()


async def built(stage: Stage) -> None:
    async with AsyncClient(str(stage.daemon.grpc_address)) as client:
        await _next(await _watch(client), EventType.SYNCED)


async def show(stage: Stage, say: Say) -> None:
    cluster = stage.sim.cluster
    write_release(cluster, "shop", version=1)
    write_monitor(cluster, "shop", ready=3)
    async with served(stage), AsyncClient(str(stage.daemon.grpc_address)) as client:
        watch = await _watch(client)
        say(_describe(await _next(watch, EventType.ADDED)))
        write_release(cluster, "shop", version=2)
        say("  cluster  writes release shop, version 2")
        say(_describe(await _next(watch, EventType.MODIFIED)))
        write_monitor(cluster, "shop", ready=2)
        say("  cluster  writes monitor shop, 2 pods ready")
        say(_describe(await _next(watch, EventType.MODIFIED)))


async def _watch(client: AsyncClient) -> AsyncWatch:
    while not (await client.status()).views:
        await asyncio.sleep(0.01)
    return client.watch(APPLICATIONS.name)


async def _next(watch: AsyncWatch, kind: EventType) -> Event:
    while (event := await anext(watch)).type is not kind:
        pass
    return event


def _describe(event: Event) -> str:
    state = (
        f"version {event.object['spec']['version']}, {event.object['status']['ready']} pods ready"
    )
    return f"  client   gets {event.type} application {event.name}: {state}"
