"""What clients notice when the example's replicas, or their parts, come and go."""

import asyncio
import contextlib

import pytest

from tests.aggregated.replicas import Replica, foreign_writer, repeating
from tests.harness import go
from tests.harness.balancer import Balancer
from tests.harness.example import register
from tests.harness.proxy import FaultProxy
from tests.harness.wait import until
from tests.shim.clients.programs import Informer

pytestmark = pytest.mark.timeout(240, func_only=True)  # Fixtures may have to compile.

APPS = "applications.apps.example"


class Scene:
    """Replicas behind a Service, and informers that come through the aggregator."""

    def __init__(self, cluster, namespace, stack, service):
        self._cluster, self._namespace, self._stack = cluster, namespace, stack
        self._service, self.informers = service, []

    def start(self, name, *flags, **settings):
        return Replica(self._cluster, name, *flags, **settings).enter(self._stack)

    def route(self, *replicas):
        self._service.route(*(f"127.0.0.1:{replica.server.port}" for replica in replicas))

    async def open(self, *replicas):
        self.route(*replicas)
        await asyncio.to_thread(register, self._cluster, int(self._service.address.split(":")[1]))
        link = await self._stack.enter_async_context(FaultProxy(self._cluster))
        flags = (
            f"-server={link.url}",
            f"-token={self._cluster.token}",
            f"-namespace={self._namespace}",
        )
        for _ in range(2):
            running = Informer.running(go.build("tests/aggregated/informer"), *flags)
            self.informers.append(informer := await self._stack.enter_async_context(running))
            await informer.watching()
        self._requests = [len(informer.requests) for informer in self.informers]

    def versions(self, informer, name):
        objects = [report["object"] for report in informer.of("add", "update", "delete", "vanish")]
        return [int(o["spec"]["version"]) for o in objects if o["metadata"]["name"] == name]

    async def have_seen(self, name, version):
        for informer in self.informers:
            await informer.until(lambda i=informer: version in self.versions(i, name), "a write")

    def later_requests(self):
        pairs = zip(self.informers, self._requests, strict=True)
        return [request[:2] for informer, before in pairs for request in informer.requests[before:]]


@pytest.fixture
async def scene(cluster, api, namespace):
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(foreign_writer(api))
        yield Scene(cluster, namespace, stack, await stack.enter_async_context(Balancer()))
    cluster.kubectl("delete", "apiservice/v1.apps.example", "--ignore-not-found")


async def test_a_rolling_update_fails_no_request_and_loses_no_event(scene, api, namespace):
    for name in "db", "web":
        await api.apply("releases", name, namespace, spec={"version": "0"})
    serving = [await scene.start(name, "--shutdown-delay=2s") for name in ("old-1", "old-2")]
    await scene.open(*serving)
    last = {"db": 0, "web": 0}

    async def write(n):
        await api.patch(APPS, "db", {"spec": {"version": str(n)}}, namespace)
        last["db"] = n

    async def write_behind_its_back(n):
        await api.apply("releases", "web", namespace, spec={"version": str(n)})
        last["web"] = n

    async def read(_):
        before = dict(last)
        assert int((await api.get(APPS, "db", namespace))["spec"]["version"]) >= before["db"]
        listed = (await api.list(APPS, namespace))["items"]
        assert int(listed[1]["spec"]["version"]) >= before["web"]

    async with repeating(write, 0.05), repeating(write_behind_its_back, 0.1), repeating(read, 0):
        for name in "new-1", "new-2":
            serving.append(await scene.start(name, "--shutdown-delay=2s"))
            await scene.have_seen("web", last["web"] + 2)  # What minReadySeconds is for.
            old = serving.pop(0)
            scene.route(*serving)
            for process in old.server, old.muxd:
                assert await asyncio.to_thread(process.terminate) == 0
        await scene.have_seen("db", last["db"] + 2)

    for name, newest in last.items():
        await scene.have_seen(name, newest)
        for informer in scene.informers:
            assert scene.versions(informer, name) == [*range(newest + 1)]
    assert set(scene.later_requests()) == {("watch", 200)}


async def test_writes_that_never_pause_outlast_a_replica(scene, api, namespace):
    """So that some are on their way just when it closes its connections."""
    old, new = [await scene.start(name, "--shutdown-delay=2s") for name in ("going", "staying")]
    await scene.open(old)
    await api.apply("releases", "db", namespace, spec={"version": "0"})

    async with contextlib.AsyncExitStack() as writers:
        for _ in range(8):
            await writers.enter_async_context(
                repeating(lambda _: api.patch(APPS, "db", {}, namespace), 0)
            )
        scene.route(new)
        assert await asyncio.to_thread(old.server.terminate) == 0


async def test_a_restarted_sidecar_with_a_state_directory_resets_nobody(
    scene, api, namespace, tmp_path
):
    await api.apply("releases", "db", namespace, spec={"version": "0"})
    replica = await scene.start("stored", stateDir=tmp_path / "state")
    await scene.open(replica)
    await api.apply("releases", "db", namespace, spec={"version": "1"})
    await scene.have_seen("db", 1)

    assert await asyncio.to_thread(replica.muxd.terminate) == 0
    await until(lambda: asyncio.to_thread(lambda: not replica.server.is_ready()))
    assert (await api.request("GET", "/apis/apps.example/v1"))["resources"]
    for version in "23":
        await api.apply("releases", "db", namespace, spec={"version": version})
    await asyncio.to_thread(replica.muxd.start)

    await scene.have_seen("db", 3)
    assert [scene.versions(informer, "db") for informer in scene.informers] == 2 * [[0, 1, 2, 3]]
    assert {kind for kind, _ in scene.later_requests()} == {"watch"}


async def test_an_input_that_some_views_lack_leaves_the_replica_ready(scene, api):
    sources = ["namespaces", "rolebindings", "secrets", "releases.deploy.example"]
    replica = await scene.start("partial", sources=sources, onDemand=False)

    async with replica.api() as direct:
        assert (await direct.list("projects.apps.example"))["items"]
        with pytest.raises(Exception, match=r"503 .*monitors"):
            await direct.list(APPS)
