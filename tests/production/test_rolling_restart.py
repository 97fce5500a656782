"""Two replicas are replaced under writes, and none of 1,000 subscribers can tell."""

import asyncio
import contextlib
import json
import resource

import aiohttp

from muxd_client import AsyncClient, EventType, Selection
from tests.harness.api import lines, revision_of
from tests.harness.process import free_ports
from tests.harness.serve import MuxdServer
from tests.harness.wait import until

RESOURCES = ("configmaps", "secrets")
# One subscriber in ten sees every write. The rest see none, so only bookmarks keep them current.
EACH, BUSY = 500, 50


async def start(replica, session, stack):
    async def ready():
        async with session.get(f"http://{replica.http_address}/readyz") as response:
            return response.status == 200

    await stack.enter_async_context(replica.running())
    await until(ready, 60)


async def test_a_rolling_restart_loses_no_event_and_resets_nobody(api, proxy, namespace, tmp_path):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_000), hard))
    settings = {
        "sources": [{"resource": name, "namespaces": [namespace]} for name in RESOURCES],
        "shutdownGrace": "1s",
        "unreachableAfter": "30s",
    }
    # Chosen together, so that they differ although the later replicas do not listen yet.
    ports = (f"127.0.0.1:{port}" for port in free_ports(8))
    replicas = [
        MuxdServer(
            tmp_path,
            proxy.kubeconfig,
            settings | {"grpcListen": next(ports), "httpListen": next(ports)},
            name=f"muxd-{i}",
            log_level="warning",
        )
        for i in range(4)
    ]
    serving = replicas[:2]  # What a Service would route to.
    written, seen, connected = [], {}, set()

    async def write():
        while True:
            for name in RESOURCES:
                made = await api.apply(name, "x", namespace, labels={"i": str(len(written))})
                written.append((name, revision_of(made)))
            await api.apply("endpoints", "unwatched", namespace, labels={"i": str(len(written))})
            if finished.is_set():
                return
            await asyncio.sleep(0.3)  # The pace of the load.

    async def over_grpc(i, client):
        labels = "" if i < BUSY else "never"
        selections = [Selection(r, namespaces=namespace, label_selector=labels) for r in RESOURCES]
        async for event in client.watch(*selections):
            assert event.type is not EventType.RESET, event.message
            connected.add(("grpc", i))
            if event.name:
                seen.setdefault(("grpc", i), []).append((event.resource, event.revision))

    async def over_http(i, version):
        query = {
            "watch": "1",
            "allowWatchBookmarks": "1",
            "labelSelector": "" if i < BUSY else "never",
        }
        while True:
            url = f"http://{serving[i % 2].http_address}/api/v1/namespaces/{namespace}/secrets"
            async with session.get(url, params=query | {"resourceVersion": version}) as response:
                assert response.status == 200
                connected.add(("http", i))
                async for line in lines(response.content):
                    event = json.loads(line)
                    assert event["type"] != "ERROR", event
                    version = revision_of(event["object"])
                    if event["type"] != "BOOKMARK":
                        seen.setdefault(("http", i), []).append(("secrets", version))

    async def all_connected():
        counts = []
        for replica in serving:
            async with AsyncClient(replica.grpc_address) as client:
                counts.append(len((await client.status()).subscriptions))
        return sum(counts) == 2 * EACH

    finished = asyncio.Event()
    async with contextlib.AsyncExitStack() as stack:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        await stack.enter_async_context(session)
        await asyncio.gather(*(start(replica, session, stack) for replica in serving))
        addresses = [replica.grpc_address for replica in replicas]
        clients = [await stack.enter_async_context(AsyncClient(addresses)) for _ in range(10)]
        version = await api.revision()

        async with asyncio.TaskGroup() as tasks:
            readers = [tasks.create_task(over_grpc(i, clients[i % 10])) for i in range(EACH)]
            readers += [tasks.create_task(over_http(i, version)) for i in range(EACH)]
            await until(lambda: len(connected) == 2 * EACH, 60)
            writer = tasks.create_task(write())
            for i in range(2):
                await start(replicas[i + 2], session, stack)
                serving[i] = replicas[i + 2]
                assert await asyncio.to_thread(replicas[i].terminate) == 0
                assert replicas[i].log() == ""
            finished.set()
            await writer
            await until(all_connected, 60)
            expected = {("grpc", i): written for i in range(BUSY)}
            expected |= {("http", i): written[1::2] for i in range(BUSY)}
            await until(
                lambda: all(len(seen.get(k, ())) >= len(v) for k, v in expected.items()), 60
            )
            assert seen == expected
            for reader in readers:
                reader.cancel()

    full_reads = [r.resource for r in proxy.requests if r.query.get("sendInitialEvents")]
    assert sorted(full_reads) == sorted(RESOURCES * 4)
