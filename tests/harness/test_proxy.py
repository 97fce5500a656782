"""Other tests prove nothing unless the proxy's faults really happen."""

import asyncio
import json
import time

import aiohttp
import pytest

from tests.harness.api import Api, ApiError, revision_of
from tests.harness.wait import until


@pytest.fixture
async def client(cluster, proxy):
    async with Api(proxy.url, token=cluster.token) as through_proxy:
        yield through_proxy


class Watcher:
    """Collects the names in a watch's events. `task` ends as the watch does."""

    def __init__(self, events):
        self.names = []
        self.task = asyncio.create_task(self._collect(events))

    async def _collect(self, events):
        async for event in events:
            self.names.append(event["object"]["metadata"]["name"])


@pytest.fixture
async def watch(client, proxy, namespace):
    """Opens a watch on the test's namespace through the proxy."""
    watchers = []

    async def start(resource, **query):
        before = proxy.open_watches(resource)
        watchers.append(Watcher(client.watch(resource, namespace, resourceVersion=0, **query)))
        await until(lambda: proxy.open_watches(resource) > before)
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.task.cancel()
    await asyncio.gather(*(watcher.task for watcher in watchers), return_exceptions=True)


async def test_a_hold_lets_lists_and_other_resources_overtake(api, client, proxy, namespace, watch):
    configmaps, secrets = await watch("configmaps"), await watch("secrets")
    proxy.hold("configmaps")
    await api.apply("configmaps", "first", namespace)
    await api.apply("secrets", "second", namespace)

    await until(lambda: secrets.names == ["second"] and proxy.backlog("configmaps") == 1)
    assert len((await client.list("configmaps", namespace))["items"]) == 1
    assert configmaps.names == []

    proxy.release("configmaps")
    await until(lambda: configmaps.names == ["first"])


async def test_a_watch_opened_during_a_hold_neither_speaks_nor_ends(api, proxy, namespace, watch):
    await api.apply("configmaps", "a", namespace)
    proxy.hold("configmaps")
    held = await watch("configmaps", timeoutSeconds=1)
    await (await watch("secrets", timeoutSeconds=2)).task
    assert held.names == []
    assert not held.task.done()

    proxy.release("configmaps")
    await held.task
    assert held.names == ["a"]


async def test_delays_keep_the_order(api, proxy, namespace, watch):
    watcher = await watch("configmaps")
    proxy.delay("configmaps", iter([0.3, 0, 0.1]).__next__)
    start = time.monotonic()
    for name in "abc":
        await api.apply("configmaps", name, namespace)

    await until(lambda: watcher.names)
    assert time.monotonic() - start >= 0.3
    await until(lambda: watcher.names == ["a", "b", "c"])


async def test_a_cut_drops_what_is_held_and_spares_other_resources(api, proxy, namespace, watch):
    configmaps, _ = await watch("configmaps"), await watch("secrets")
    proxy.hold("configmaps")
    await api.apply("configmaps", "lost", namespace)
    await until(lambda: proxy.backlog("configmaps"))

    proxy.cut("configmaps")
    proxy.release("configmaps")
    with pytest.raises(aiohttp.ClientPayloadError):
        await configmaps.task
    assert configmaps.names == []
    assert (proxy.open_watches("configmaps"), proxy.open_watches("secrets")) == (0, 1)


async def test_garbling_breaks_only_open_watches(api, proxy, namespace, watch):
    garbled = await watch("configmaps")
    proxy.garble("configmaps")
    with pytest.raises(ValueError):
        await garbled.task
    await until(lambda: not proxy.open_watches())

    reopened = await watch("configmaps")
    await api.apply("configmaps", "a", namespace)
    await until(lambda: reopened.names == ["a"])


async def test_offline_aborts_everything(client, proxy, watch):
    watcher = await watch("configmaps")
    proxy.offline()
    with pytest.raises(aiohttp.ClientPayloadError):
        await watcher.task
    with pytest.raises(aiohttp.ClientConnectionError):
        await client.revision()

    proxy.online()
    assert await client.revision()


async def test_requests_can_be_throttled_and_a_token_expired(cluster, client, proxy):
    proxy.throttled = True
    with pytest.raises(ApiError, match="429"):
        await client.revision()

    proxy.throttled, proxy.expired_token = False, cluster.token
    with pytest.raises(ApiError, match="401"):
        await client.revision()

    proxy.expired_token = cluster.tokens["alice"]
    assert await client.revision()


async def test_a_blackholed_watch_stays_open_and_silent(api, client, proxy, namespace, watch):
    caught = await watch("configmaps")
    proxy.blackhole()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.revision(), 0.3)

    proxy.online()
    reopened = await watch("configmaps")
    await api.apply("configmaps", "a", namespace)
    await until(lambda: reopened.names == ["a"] and proxy.backlog("configmaps") == 1)
    assert caught.names == []
    assert not caught.task.done()


async def test_the_largest_object_passes(api, client, namespace):
    data = {"escaped": "\x01" * 1_000_000}
    created = await api.request(
        "POST",
        f"/api/v1/namespaces/{namespace}/configmaps",
        data=protobuf_configmap("large", data),
        headers={"Content-Type": "application/vnd.kubernetes.protobuf"},
    )
    assert len(json.dumps(created)) > 6_000_000

    events = client.watch("configmaps", namespace)
    assert (await anext(events))["object"]["data"] == data
    await events.aclose()


def protobuf_configmap(name, data):
    """As JSON, so large an object would exceed kube-apiserver's limit on requests."""

    def field(number, payload):
        size, varint = len(payload), bytearray()
        while size > 0x7F:
            varint.append(size & 0x7F | 0x80)
            size >>= 7
        return bytes([number << 3 | 2, *varint, size]) + payload

    body = field(1, field(1, name.encode()))
    for key, value in data.items():
        body += field(2, field(1, key.encode()) + field(2, value.encode()))
    return b"k8s\0" + field(1, field(1, b"v1") + field(2, b"ConfigMap")) + field(2, body)


async def test_writes_and_credentials_pass(cluster, api, client, proxy, namespace):
    written = await client.apply("configmaps", "a", namespace, data={"x": "y" * 1_000_000})
    assert revision_of(await api.get("configmaps", "a", namespace)) == revision_of(written)

    async with Api(proxy.url, token=cluster.tokens["alice"]) as alice:
        with pytest.raises(ApiError, match=r"403.*alice"):
            await anext(alice.watch("configmaps"))


@pytest.mark.parametrize(
    ("path", "resource"),
    [
        ("/api/v1", None),
        ("/apis/apps/v1", None),
        ("/api/v1/pods", "pods"),
        ("/api/v1/namespaces/default", "namespaces"),
        ("/api/v1/namespaces/default/status", "namespaces"),
        ("/apis/apps/v1/namespaces/default/deployments", "deployments"),
    ],
)
async def test_requests_are_recorded(client, proxy, path, resource):
    await client.request("GET", path, params={"limit": 1}, headers={"Accept": "application/json"})
    [seen] = proxy.requests
    assert (seen.method, seen.path, seen.query) == ("GET", path, {"limit": "1"})
    assert (seen.accept, seen.resource, seen.is_watch) == ("application/json", resource, False)
