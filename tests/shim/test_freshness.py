"""A read that must be fresh is never stale, and one that need not be survives an outage."""

import asyncio
import random

import pytest

from muxd.config import SourceConfig
from tests.harness.wait import until
from tests.shim.wire import CONFIGMAPS, WATCH_LIST, events, listed, summary, until_synced


@pytest.mark.parametrize("delayed", [False, True])
async def test_a_write_is_in_the_next_list_a_thousand_times_of_a_thousand(
    api, proxy, namespace, start, connect, delayed
):
    rng = random.Random(1000)
    if delayed:
        proxy.delay("configmaps", lambda: rng.uniform(0, 0.1))
    shim = await connect(await start(proxy.kubeconfig))
    origins = []

    async def write_and_list(name):
        for i in range(50):
            await api.apply("configmaps", name, namespace, data={"i": str(i)})
            response = await shim.get(f"/api/v1/namespaces/{namespace}/configmaps")
            items = {o["metadata"]["name"]: o for o in (await response.json())["items"]}
            assert items[name]["data"] == {"i": str(i)}
            origins.append(response.headers["X-Muxd-Served-From"])

    await asyncio.gather(*(write_and_list(f"c{i}") for i in range(20)))
    assert len(origins) == 1000
    assert origins.count("memory") > 900


async def test_a_fresh_read_is_forwarded_when_the_watch_stays_behind(sim, shim):
    sim.cluster.apply("configmaps", "doomed")
    assert await listed(await shim.get(CONFIGMAPS)) == (["doomed"], "memory")
    sim.faults.hold("configmaps")
    sim.cluster.delete("configmaps", "doomed")
    fresh, watch = await asyncio.gather(
        shim.get(CONFIGMAPS), shim.get(CONFIGMAPS, params=WATCH_LIST)
    )
    assert await listed(fresh) == ([], "upstream")
    cached = await shim.get(CONFIGMAPS, params={"resourceVersion": "0"})
    assert await listed(cached) == (["doomed"], "memory")
    # A forwarded watch would stay upstream's for good, and its client can fall back to a list.
    assert (watch.status, sim.open_watches("configmaps")) == (503, 1)


async def test_a_slow_api_server_is_not_taken_for_gone(sim, start, connect, monkeypatch):
    muxd = await start(unreachable_after=0.4)
    shim, client = await connect(muxd), muxd.daemon.hub._session.client
    send = client._send

    async def slowly(*arguments, **options):
        await asyncio.sleep(0.7)
        return await send(*arguments, **options)

    async def answered():
        return (await shim.get("/api/v1/namespaces/default")).status == 200

    monkeypatch.setattr(client, "_send", slowly)
    await until(answered)
    assert await answered()


async def test_a_cached_read_of_events_has_the_newest(sim, shim):
    stream = events(await shim.get("/api/v1/events", params=WATCH_LIST))
    await until_synced(stream)
    sim.cluster.apply("events", "e")
    await anext(stream)

    async def has_it():
        return await listed(await shim.get("/api/v1/events?resourceVersion=0")) == (["e"], "memory")

    await until(has_it)


async def test_concurrent_fresh_reads_share_a_barrier_that_began_after_them(sim, shim, muxd):
    await listed(await shim.get(CONFIGMAPS))
    sim.requests.clear()
    sim.faults.hold_lists("configmaps")
    sim.faults.delay("configmaps", lambda: 0.2)

    def lists():
        return [r for r in sim.requests if r.verb == "list"]

    early = asyncio.create_task(shim.get(CONFIGMAPS).__aenter__())
    await until(lists)
    sim.cluster.apply("configmaps", "written-during-a-barrier")
    late = asyncio.gather(*(shim.get(CONFIGMAPS) for _ in range(50)))
    (driver,) = muxd.daemon.hub.drivers()
    await until(lambda: len(driver.leases.members) == 51)
    sim.faults.release_lists("configmaps")
    await early
    for response in await late:
        assert await listed(response) == (["written-during-a-barrier"], "memory")
    assert len(lists()) == 2


@pytest.mark.parametrize("outage", ["offline", "blackhole"])
async def test_without_upstream_memory_is_served_and_the_rest_is_503(
    api, proxy, namespace, start, connect, outage
):
    path = f"/api/v1/namespaces/{namespace}/configmaps"
    await api.apply("configmaps", "before", namespace)
    muxd = await start(
        proxy.kubeconfig, sources=(SourceConfig(resource="configmaps"),), unreachable_after=2
    )
    shim = await connect(muxd)
    running = events(await shim.get(path, params=WATCH_LIST))
    _, known = await until_synced(running)
    discovery = {p: await (await shim.get(p)).read() for p in ("/api", "/apis", "/version")}
    getattr(proxy, outage)()
    written = await api.apply("configmaps", "during", namespace)

    for url, query in [
        (path, {}),
        (path, WATCH_LIST),
        (path, {"watch": "1"}),
        (path, {"resourceVersion": written["metadata"]["resourceVersion"]}),
        (path, {"resourceVersion": "1", "resourceVersionMatch": "Exact"}),
        (f"{path}/before", {}),
        ("/api/v1/secrets", WATCH_LIST | {"resourceVersion": "0"}),
        ("/openapi/v3", {}),
    ]:
        response = await shim.get(url, params=query)
        assert (response.status, "Retry-After" in response.headers) == (503, False), (url, query)

    for version in ("0", str(known)):
        response = await shim.get(path, params={"resourceVersion": version})
        assert await listed(response) == (["before"], "memory")
        assert response.headers["Warning"].startswith('299 - "muxd is answering from memory')
        late = events(await shim.get(path, params=WATCH_LIST | {"resourceVersion": version}))
        assert (await until_synced(late))[0] == ["before"]
    assert (await shim.get(f"{path}/before", params={"resourceVersion": "0"})).status == 200
    for url, body in discovery.items():
        assert await (await shim.get(url)).read() == body
    assert (await (await shim.get("/api/v1")).json())["kind"] == "APIResourceList"

    proxy.online()
    proxy.cut()
    for stream in (running, late):
        assert summary(await anext(stream))[:2] == ("ADDED", "during")

    async def recovered():
        return (await shim.get(path)).status == 200

    await until(recovered)


async def test_a_fresh_list_is_forwarded_when_its_proof_would_cost_far_more(sim, shim):
    for i in range(1100):
        sim.cluster.apply("configmaps", f"c{i}", labels={"tier": "web" if i == 7 else "db"})
    sim.cluster.apply("configmaps", "alone", namespace="small")

    async def source_of(path, **query):
        sim.cluster.apply("services", "unwatched")
        names, source = await listed(await shim.get(path, params=query))
        return len(names), source

    assert await source_of(CONFIGMAPS) == (1101, "memory")
    assert await source_of(CONFIGMAPS, labelSelector="tier=web") == (1, "upstream")
    assert await source_of(CONFIGMAPS, labelSelector="tier=db") == (1099, "memory")
    assert await source_of(CONFIGMAPS, labelSelector="tier=web", resourceVersion="0") == (
        1,
        "memory",
    )
    assert await source_of("/api/v1/namespaces/small/configmaps") == (1, "memory")
