"""Watches from memory: how they start, what they carry, and how they end."""

import asyncio
import resource
import socket

import pytest

from muxd.api.work import finish
from muxd.sim import ResourceType
from tests.harness.wait import until
from tests.shim.wire import CONFIGMAPS, WATCH_LIST, events, listed, summary, until_synced


async def test_an_empty_watch_list_ends_exactly_once(sim, shim):
    stream = events(await shim.get(CONFIGMAPS, params=WATCH_LIST | {"timeoutSeconds": "1"}))
    assert await until_synced(stream) == ([], sim.cluster.revision)
    assert not [e async for e in stream if "annotations" in e["object"]["metadata"]]


async def test_a_watch_list_ends_though_upstreams_does_not(sim, shim):
    sim.faults.watch_list(mode="endless")
    for name in "bca":
        sim.cluster.apply("configmaps", name)
    names, _ = await until_synced(events(await shim.get(CONFIGMAPS, params=WATCH_LIST)))
    assert names == list("bca")  # In revision order.


async def test_a_watch_list_never_starts_on_part_of_a_list(sim, shim):
    sim.faults.watch_list(mode="refused")
    sim.faults.fail_second_page("configmaps", 500)
    for i in range(600):
        sim.cluster.apply("configmaps", f"c{i}")
    response = await shim.get(CONFIGMAPS, params=WATCH_LIST)
    assert (response.status, (await response.json())["reason"]) == (503, "ServiceUnavailable")


async def test_leaving_and_entering_a_selector_while_connected_and_while_away(sim, shim):
    sim.cluster.apply("pods", "p", labels={"app": "shop"}, spec={"nodeName": "n1"})
    selectors = {"labelSelector": "app=shop", "fieldSelector": "spec.nodeName=n1"}
    connected = events(await shim.get("/api/v1/pods", params=WATCH_LIST | selectors))
    _, start = await until_synced(connected)
    states = [({}, "n1"), ({"app": "shop"}, "n1"), ({"app": "shop"}, "n2"), ({"app": "shop"}, "n1")]
    for labels, node in states:
        sim.cluster.apply("pods", "p", labels=labels, spec={"nodeName": node})
    resumed = selectors | {"watch": "1", "resourceVersion": start}

    for stream in (connected, events(await shim.get("/api/v1/pods", params=resumed))):
        seen = [await anext(stream) for _ in states]
        kinds = ["DELETED", "ADDED", "DELETED", "ADDED"]
        assert list(map(summary, seen)) == [(k, "p", start + i) for i, k in enumerate(kinds, 1)]
        assert seen[0]["object"]["metadata"]["labels"] == {"app": "shop"}
        assert seen[2]["object"]["spec"] == {"nodeName": "n1"}


async def test_a_lists_revision_is_the_stores_so_a_watch_from_it_misses_nothing(sim, shim):
    for name in "ab":
        sim.cluster.apply("configmaps", name)
    await listed(await shim.get(CONFIGMAPS))
    deleted = sim.cluster.delete("configmaps", "b")
    version = (await (await shim.get(CONFIGMAPS)).json())["metadata"]["resourceVersion"]
    assert version == str(deleted)
    last = sim.cluster.delete("configmaps", "a")
    query = {"watch": "1", "resourceVersion": version, "timeoutSeconds": "1"}
    seen = [summary(e) async for e in events(await shim.get(CONFIGMAPS, params=query))]
    assert seen == [("DELETED", "a", last)]


async def test_a_bookmark_comes_before_the_timeout_only_if_allowed(sim, shim):
    await listed(await shim.get(CONFIGMAPS))
    query = {"watch": "1", "resourceVersion": sim.cluster.revision, "timeoutSeconds": "3"}
    later = sim.cluster.apply("services", "unwatched")
    await listed(await shim.get(CONFIGMAPS))
    allowed = events(await shim.get(CONFIGMAPS, params=query | {"allowWatchBookmarks": "1"}))
    assert [e async for e in events(await shim.get(CONFIGMAPS, params=query))] == []
    assert [summary(e) async for e in allowed] == [("BOOKMARK", None, later)]


async def test_a_muxd_behind_it_gets_its_bookmark_after_reading_one_name(sim, shim):
    for i in range(100):
        sim.cluster.apply("configmaps", f"c{i}")
    await listed(await shim.get(CONFIGMAPS))
    query = {"watch": "1", "resourceVersion": sim.cluster.revision, "timeoutSeconds": "3"}
    later = sim.cluster.apply("services", "unwatched")
    path, named = "/api/v1/namespaces/default/configmaps", {"fieldSelector": "metadata.name=none"}
    await listed(await shim.get(path, params=named))
    stream = events(await shim.get(CONFIGMAPS, params=query | {"allowWatchBookmarks": "1"}))
    assert [summary(e) async for e in stream] == [("BOOKMARK", None, later)]


async def test_a_last_bookmark_that_is_not_proved_in_time_gives_way_to_an_older_one(sim, shim):
    sim.faults.bookmarks(enabled=False)
    await listed(await shim.get(CONFIGMAPS))
    start = sim.cluster.revision
    query = {"watch": "1", "resourceVersion": start, "timeoutSeconds": "1"}
    sim.cluster.apply("services", "unwatched")
    await listed(await shim.get(CONFIGMAPS))
    stream = events(await shim.get(CONFIGMAPS, params=query | {"allowWatchBookmarks": "1"}))
    assert [summary(e) async for e in stream] == [("BOOKMARK", None, start)]


async def test_a_relist_ends_watches_with_410(sim, shim):
    stream = events(await shim.get(CONFIGMAPS, params=WATCH_LIST))
    await until_synced(stream)
    sim.faults.expire_watches(times=1)
    sim.faults.cut()
    (last,) = [event async for event in stream]
    status = last["object"]
    assert (last["type"], status["code"], status["reason"]) == ("ERROR", 410, "Expired")


async def test_a_resource_is_404_until_installed_and_its_watches_end_when_removed(sim, shim):
    path = "/apis/demo.example/v1/things"
    assert (await shim.get(path, params=WATCH_LIST)).status == 404
    sim.cluster.install(ResourceType("things", "Thing", group="demo.example", custom=True))
    sim.cluster.apply("things", "t")
    stream = events(await shim.get(path, params=WATCH_LIST))
    assert (await until_synced(stream))[0] == ["t"]
    sim.cluster.uninstall("things")
    assert [event["type"] async for event in stream] == ["DELETED"]
    assert (await shim.get(path, params={"resourceVersion": "0"})).status == 404


async def test_a_thousand_watchers_cost_one_upstream_watch(sim, shim, muxd):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))

    async def open_watch(i):
        # Not fresh, since a barrier has a deadline that this crowd can miss on a busy machine.
        selector = {"labelSelector": f"!k{i % 10}", "resourceVersion": "0"}
        stream = events(await shim.get(CONFIGMAPS, params=WATCH_LIST | selector))
        await until_synced(stream)
        return stream

    streams = await asyncio.gather(*map(open_watch, range(1000)))
    revision = sim.cluster.apply("configmaps", "c")
    assert {summary(await anext(stream)) for stream in streams} == {("ADDED", "c", revision)}
    assert [request.verb for request in sim.requests].count("watch") == 1
    await shim.close()
    await until(lambda: not finish(muxd.daemon.hub.status()).subscriptions)


async def test_a_fast_a_slow_and_a_stopped_reader(sim, start, connect):
    muxd = await start(write_timeout=2)
    shim = await connect(muxd)
    names = [f"c{i}" for i in range(5000)]
    for name in names:
        sim.cluster.apply("configmaps", name, data={"k": "v" * 2000})
    fast = events(await shim.get(CONFIGMAPS, params=WATCH_LIST))
    await until_synced(fast)
    slow = events(await shim.get(CONFIGMAPS, params=WATCH_LIST))

    with socket.create_connection(("127.0.0.1", muxd.daemon.http_address.port)) as stopped:
        stopped.sendall(f"GET {CONFIGMAPS}?watch=1 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await until(lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == 3)
        # The slow reader takes one object of its snapshot for each change that the fast one gets.
        for name in names:
            revision = sim.cluster.apply("configmaps", name, data={"k": "w" * 2000})
            assert summary(await anext(fast)) == ("MODIFIED", name, revision)
            assert summary(await anext(slow))[:2] == ("ADDED", name)
        assert (await anext(slow))["type"] == "BOOKMARK"
        assert [summary(await anext(slow))[1] for _ in names] == names
        await until(lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == 2)


@pytest.mark.parametrize("version", ["1.0", "1.1"])
async def test_framing_follows_the_clients_http_version(sim, muxd, version):
    sim.cluster.apply("configmaps", "c")
    reader, writer = await asyncio.open_connection("127.0.0.1", muxd.daemon.http_address.port)
    request = f"GET {CONFIGMAPS}?watch=1&timeoutSeconds=1 HTTP/{version}\r\n"
    writer.write(f"{request}Host: localhost\r\nConnection: close\r\n\r\n".encode())
    body = (await reader.read()).partition(b"\r\n\r\n")[2]
    writer.close()
    assert body.endswith(b"}\n" if version == "1.0" else b"}\n\r\n0\r\n\r\n")


async def test_a_reader_slower_than_the_write_timeout_per_object_is_kept(sim, start):
    muxd = await start(write_timeout=0.5)
    sim.cluster.apply("configmaps", "big", data={"k": "v" * 3_000_000})
    sim.cluster.apply("configmaps", "last")
    reader, writer = await asyncio.open_connection("127.0.0.1", muxd.daemon.http_address.port)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    writer.write(f"GET {CONFIGMAPS} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
    body = b""
    while piece := await reader.read(1 << 16):
        body += piece
        await asyncio.sleep(0.03)  # The slowness under test.
    writer.close()
    assert body.endswith(b"]}\n")


async def test_a_watch_list_is_not_left_to_a_server_without_revisions(sim, shim):
    sim.cluster.install(
        ResourceType("gauges", "Gauge", group="m.example", resource_versions="none")
    )
    assert (await shim.get("/apis/m.example/v1/gauges", params=WATCH_LIST)).status == 503
    assert await listed(await shim.get("/apis/m.example/v1/gauges")) == ([], "upstream")
