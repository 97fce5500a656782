"""Past each limit the newcomer is refused, clearly, and a subscriber from before goes on."""

import asyncio
import contextlib

import aiohttp
import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from muxd.api.work import finish
from muxd.config import Address
from muxd_client import InvalidArgumentError, ResourceExhaustedError, Selection
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from tests.harness.wait import until


@pytest.fixture
async def limited(sim, start):
    """Starts a daemon with one subscriber, which must still be whole when the test ends."""
    async with contextlib.AsyncExitStack() as stack:

        async def check(bystander):
            await bystander.reached(sim.cluster.apply("configmaps", "afterwards"))
            assert not bystander.resets

        async def limited(**settings):
            muxd = await start(**settings)
            stack.push_async_callback(check, await muxd.subscribe("configmaps").synced())
            session = aiohttp.ClientSession(f"http://{muxd.daemon.http_address}")
            return muxd, await stack.enter_async_context(session)

        yield limited


async def refusal(response):
    return response.status, (await response.json())["message"]


async def raw_watch(muxd, resource="secrets"):
    """The SDK retries when muxd is at a limit, so this goes without it."""
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        request = pb.WatchRequest(selections=[pb.Selection(resource=resource)])
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            async for _ in MuxdServiceStub(channel).Watch(request):
                pass
    return raised.value.code(), raised.value.details()


async def test_sources(limited):
    muxd, http = await limited(max_sources=2)
    await muxd.client.list("secrets")
    held = await muxd.subscribe("pods").synced()  # The unused source made way.
    with pytest.raises(ResourceExhaustedError, match="maxSources"):
        await muxd.client.list("secrets")
    status, message = await refusal(await http.get("/api/v1/secrets?watch=1"))
    assert (status, "maxSources" in message) == (429, True)
    await held.close()
    await until(lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == 1)
    await muxd.client.list("secrets")


@pytest.mark.parametrize("mode", ["normal", "refused"])
async def test_store_bytes(sim, limited, mode):
    sim.faults.watch_list("secrets", mode=mode)
    for i in range(2000):
        sim.cluster.apply("secrets", f"s{i}", data={"k": "v" * 1000})
    muxd, http = await limited(max_store_bytes=200_000)
    code, message = await raw_watch(muxd)
    assert (code, "maxStoreBytes" in message) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)
    sim.requests.clear()
    assert (await refusal(await http.get("/api/v1/secrets")))[0] == 429
    assert not [request for request in sim.requests if request.resource == "secrets"]
    assert [source.name for source in (await muxd.client.status()).sources] == ["configmaps"]


async def test_streams_in_all(limited):
    muxd, http = await limited(max_streams=2)
    first = await http.get("/api/v1/pods?watch=1")
    assert (await raw_watch(muxd))[0] is grpc.StatusCode.RESOURCE_EXHAUSTED
    status, message = await refusal(await http.get("/api/v1/secrets?watch=1"))
    assert (first.status, status, "maxStreams" in message) == (200, 429, True)
    assert "secrets" not in [source.name for source in (await muxd.client.status()).sources]
    first.close()
    await muxd.subscribe("secrets").synced()


async def test_streams_per_caller(cluster, start):
    muxd = await start(cluster.kubeconfig, auth="kubernetes", max_streams_per_caller=2)
    async with aiohttp.ClientSession(f"http://{muxd.daemon.http_address}") as http:

        async def watch(token):
            return await http.get(
                "/api/v1/pods?watch=1", headers={"Authorization": f"Bearer {token}"}
            )

        responses = [await watch(cluster.token) for _ in range(3)]
        assert [response.status for response in responses] == [200, 200, 429]
        assert "maxStreamsPerCaller" in await responses[2].text()
        assert (await watch(cluster.tokens["bob"])).status == 403  # Not 429: he has none.


async def test_sizes(limited):
    sizes = {"max_selector_bytes": 20, "max_cursor_bytes": 100, "max_request_bytes": 2000}
    muxd, http = await limited(max_resources=2, forward_writes=True, **sizes)
    for selections, options, key in [
        ([Selection("cm", namespaces=("a", "b", "c"))], {}, "maxResources"),
        ([Selection("cm", label_selector="a" * 21)], {}, "maxSelectorBytes"),
        (["cm"], {"cursor": "m" * 101}, "maxCursorBytes"),
        (["cm"], {"cursor": "m" * 2001}, "maxRequestBytes"),
    ]:
        with pytest.raises(InvalidArgumentError, match=key):
            await muxd.subscribe(*selections, **options).synced()
    for response, expected, key in [
        (await http.get(f"/api/v1/pods?fieldSelector={'a' * 21}"), 400, "maxSelectorBytes"),
        (await http.get(f"/api/v1/pods?continue={'a' * 101}"), 400, "maxCursorBytes"),
        (await http.post("/api/v1/nodes", data=bytes(2001)), 413, "maxRequestBytes"),
    ]:
        status, message = await refusal(response)
        assert (status, key in message) == (expected, True)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (b"GET /api/v1/pods HTTP/1.1\r\nHo", b""),
        (b"POST /api/v1/nodes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{", b"408"),
    ],
)
async def test_time_to_send_an_http_request(limited, sent, answer):
    muxd, _ = await limited(request_timeout=0.2, forward_writes=True)
    reader, writer = await asyncio.open_connection("127.0.0.1", muxd.daemon.http_address.port)
    writer.write(sent)
    line = b""
    with contextlib.suppress(ConnectionResetError):
        line = await reader.readline()
    writer.close()
    assert line[9:12] == answer


async def test_time_to_send_a_grpc_request(limited):
    muxd, _ = await limited(request_timeout=0.2)
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        with pytest.raises(grpc.aio.AioRpcError, match="requestTimeout"):
            await channel.stream_stream("/muxd.v1.MuxdService/Watch")().read()


async def test_time_to_accept_a_grpc_write(sim, limited):
    muxd, _ = await limited(write_timeout=1)
    async with muxd.client.watch("secrets") as stopped:
        await anext(stopped)
        for i in range(100):
            sim.cluster.apply("secrets", "s", data={"k": f"{i:0500000}"})
        await until(lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == 1)
        # Dropped, it resumes from its cursor and has missed nothing.
        seen = [(await anext(stopped)).object["data"]["k"][-3:] for _ in range(100)]
        assert seen == [f"{i:03}" for i in range(100)]


async def test_the_admin_listener_has_probes_and_metrics_and_nothing_else(sim, start):
    muxd = await start(admin_listen=Address(host="127.0.0.1"))
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    await muxd.subscribe("chosen.by.a.caller").told("missing")
    sim.cluster.apply("services", "unwatched")
    await subscriber.reached(sim.cluster.apply("configmaps", "c"))
    async with aiohttp.ClientSession(f"http://{muxd.daemon.admin_address}") as admin:
        paths = ("/livez", "/readyz", "/api/v1/configmaps")
        assert [(await admin.get(path)).status for path in paths] == [200, 200, 404]
        text = await (await admin.get("/metrics")).text()
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["muxd_events_total", "configmaps"] == 1
    assert samples["muxd_hold_seconds_count",] == 1
    assert samples["muxd_sources", "missing"] == 1
    assert samples["muxd_subscriptions",] == 2
    assert sum(v for key, v in samples.items() if key[0] == "muxd_proof_seconds_total") > 0
    assert "chosen" not in text
