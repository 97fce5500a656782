"""The client against the daemon, on a simulated cluster."""

import asyncio

import pytest

import muxd_client
from muxd_client import AsyncClient, Consistency, EventType, Order, Reference, Selection
from tests.harness.wait import until


@pytest.fixture
async def client(daemon):
    async with AsyncClient(str(daemon.grpc_address)) as client:
        yield client


async def take(watch, count):
    """The next events that are not bookmarks."""
    events = []
    async with asyncio.timeout(20):
        while len(events) < count:
            if (event := await anext(watch)).type is not EventType.BOOKMARK:
                events.append(event)
    return events


async def test_a_snapshot_and_then_changes(sim, client):
    sim.cluster.apply("configmaps", "a", data={"k": "1"})
    async with client.watch("cm", "Secret", include_previous=True) as watch:
        first, synced = await take(watch, 2)
        assert (first.type, first.name, first.cursor) == ("ADDED", "a", "")
        assert (synced.type, synced.object) == ("SYNCED", {})
        assert [resource.kind for resource in watch.resources] == ["ConfigMap", "Secret"]

        revision = sim.cluster.apply("configmaps", "a", data={"k": "2"})
        [event] = await take(watch, 1)
        assert (event.type, event.resource, event.revision) == ("MODIFIED", "configmaps", revision)
        assert (event.previous["data"], event.object["data"]) == ({"k": "1"}, {"k": "2"})
        assert watch.cursor == event.cursor != ""


async def test_a_saved_cursor_resumes_after_any_event(sim, client):
    cursor = (await client.list("cm", "secrets")).cursor
    written = [sim.cluster.apply(r, "x") for r in ["configmaps", "secrets"] * 3]
    for revision in written:
        async with client.watch("cm", "secrets", cursor=cursor, now=True) as watch:
            assert (await take(watch, 1))[0].revision == revision
            cursor = watch.cursor


async def test_a_watch_outlives_its_daemon(sim, start_daemon, socket_path):
    outages = []
    async with AsyncClient(f"unix:{socket_path}") as client:
        watch = client.watch("cm", on_disconnect=outages.append)
        async with start_daemon(socket_path):
            await take(watch, 1)
        sim.cluster.apply("configmaps", "meanwhile")
        reader = asyncio.create_task(take(watch, 1))
        await until(lambda: outages)
        assert not watch.connected
        async with start_daemon(socket_path):
            [event] = await reader
            if event.type is EventType.RESET:  # The new daemon's history may start too late.
                [event] = await take(watch, 1)
            assert (event.name, watch.connected) == ("meanwhile", True)


async def test_a_read_that_times_out_keeps_the_stream(sim, client):
    connects = []
    async with client.watch("cm", on_connect=lambda: connects.append(1)) as watch:
        await take(watch, 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(take(watch, 1), 0.01)
        sim.cluster.apply("configmaps", "a")
        assert ((await take(watch, 1))[0].name, connects) == ("a", [1])


async def test_the_largest_object(sim, client):
    data = {"k": "\x01" * 1_000_000}
    sim.cluster.apply("configmaps", "large", data=data)
    async with client.watch("cm") as watch:
        event = await anext(e async for e in watch if e.type != "STATUS")  # It may list slowly.
    assert len(event.raw) > 6_000_000
    assert event.object["data"] == data


async def test_list_follows_pages(sim, client):
    for name in "abcde":
        sim.cluster.apply("configmaps", name, "shop", {"app": "web"})
    sim.cluster.apply("configmaps", "unlabelled", "shop")
    last = sim.cluster.apply("configmaps", "elsewhere", labels={"app": "web"})
    selection = Selection("cm", namespaces="shop", label_selector="app=web")
    result = await client.list(selection, page_size=2)
    assert [item.object["metadata"]["name"] for item in result.objects] == list("abcde")
    assert result.revision == last


async def test_get_at_a_revision(sim, client):
    await client.list("cm", "secrets")
    first = sim.cluster.apply("configmaps", "a", data={"k": "1"})
    sim.cluster.apply("secrets", "b")
    references = (
        Reference("cm", "a", namespace="default"),
        Reference("secret", "b", namespace="default"),
    )
    assert [item.name for item in (await client.get(*references)).objects] == ["a", "b"]
    then = await client.get(*references, consistency=Consistency.exactly(first))
    assert (then.revision, then.objects[0].revision, then.objects[1]) == (first, first, None)


async def test_progress_brings_a_bookmark(sim, client):
    async with client.watch("cm") as watch:
        await take(watch, 1)
        revision = sim.cluster.apply("pods", "unwatched")
        assert await client.progress("cm", revision=revision) >= revision
        event = await anext(watch)
    assert (event.type, event.revision) == ("BOOKMARK", revision)


async def test_status(sim, client):
    sim.cluster.apply("configmaps", "a")
    async with client.watch("cm", order=Order.SOURCE) as watch:
        await take(watch, 2)
        status = await client.status()
    assert [(s.resource, s.state, s.objects) for s in status.sources] == [("configmaps", "live", 1)]
    assert [s.order for s in status.subscriptions] == [Order.SOURCE]


async def test_a_watch_raises_what_retrying_cannot_help(client):
    with pytest.raises(muxd_client.NotFoundError, match="widgets"):
        await anext(client.watch("widgets"))
    with pytest.raises(muxd_client.InvalidArgumentError, match="cursor"):
        await anext(client.watch("cm", cursor="garbage"))
    with pytest.raises(ValueError, match="exclude"):
        client.watch("cm", now=True, after_revision=0)


async def test_a_status_names_its_source(sim, client):
    async with client.watch("cm", Selection("secrets", namespaces="default")) as watch:
        [synced] = await take(watch, 1)
        sim.faults.hold("secrets")
        sim.cluster.apply("secrets", "s")
        sim.cluster.apply("configmaps", "c")
        [stalled] = await take(watch, 1)
        [source] = (s.name for s in (await client.status()).sources if s.resource == "secrets")
    assert (stalled.type, stalled.source, synced.source) == ("STATUS", source, "")
