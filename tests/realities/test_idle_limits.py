"""A proxy that cuts silent connections. IDLE_LIMIT=20 runs these at HAProxy's usual setting."""

import asyncio
import contextlib
import os
import time

import grpc

from muxd.core import audit
from muxd.rpc import server
from muxd.shim import watches
from muxd_client import EventType, Selection
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from tests.harness.api import Api, revision_of
from tests.harness.balancer import Balancer
from tests.harness.proxy import FaultProxy, Observer
from tests.harness.wait import until
from tests.realities.scene import BUSY, QUIET, staged

LIMIT = float(os.environ.get("IDLE_LIMIT", 3))


class Silence(Observer):
    """Notes a watch that ends after the limit's worth of silence."""

    def __init__(self, request, cuts):
        self._request, self._cuts, self._heard = request, cuts, time.monotonic()

    def relayed(self, data):
        self._heard = time.monotonic()

    def ended(self):
        if self._request.is_watch and time.monotonic() - self._heard > LIMIT - 0.1:
            self._cuts.append(self._request.resource)


async def test_the_limit_is_learned_and_then_costs_nothing(cluster, tmp_path, monkeypatch):
    def trouble():
        audits = [r for r in proxy.requests if r.query.get("resourceVersionMatch") == "Exact"]
        return len(cuts), len(audits), [len(s.of(EventType.STATUS)) for s in everyone]

    def opened():
        return sum(r.is_watch and r.resource == QUIET for r in proxy.requests)

    # Audits then follow their cause at once, and cannot hide behind the pause between them.
    monkeypatch.setattr(audit, "_PAUSE_SECONDS", 0.1)
    cuts = []
    async with (
        FaultProxy(cluster, lambda request: Silence(request, cuts)) as proxy,
        Balancer(proxy.url, idle=LIMIT) as balancer,
        staged(cluster) as scene,
    ):
        kubeconfig = cluster.write_kubeconfig(tmp_path / "k", server=f"http://{balancer.address}")
        await scene.start(kubeconfig)
        await scene.merge()
        events = scene.muxd.subscribe(Selection("events", namespaces=scene.namespace))
        everyone = [await events.synced(), scene.merged, *scene.bystanders.values()]

        await until(lambda: cuts.count(QUIET) == 2, 3 * LIMIT + 10)
        # The watches that were open meanwhile, and their audits, are allowed to run their course.
        await until(lambda: opened() >= 4, LIMIT + 10)
        settled = trouble()
        await asyncio.sleep(LIMIT + 0.5)
        assert trouble() == settled
        assert max(map(cuts.count, cuts)) == 2

        await scene.play(1)
        await scene.check()
        assert not events.resets


async def test_quiet_clients_of_muxd_survive_it(scene, monkeypatch):
    """muxd's own intervals shrink as the limit does, from 20 s."""
    limit = LIMIT if "IDLE_LIMIT" in os.environ else 2.0
    scale = limit / 20
    monkeypatch.setattr(watches, "_BOOKMARK_INTERVAL", watches._BOOKMARK_INTERVAL * scale)
    options = dict(server._OPTIONS)
    options["grpc.keepalive_time_ms"] = int(options["grpc.keepalive_time_ms"] * scale)
    monkeypatch.setattr(server, "_OPTIONS", tuple(options.items()))
    await scene.start(bookmark_interval=3600)  # So that only pings keep gRPC busy.
    daemon, start = scene.muxd.daemon, await scene.api.revision()

    async def over_http():
        async with Api(f"http://{http.address}") as api:
            watch = api.watch(
                BUSY, scene.namespace, resourceVersion=start, allowWatchBookmarks=True
            )
            async with contextlib.aclosing(watch):
                return revision_of(
                    await anext(e["object"] async for e in watch if e["type"] == "ADDED")
                )

    async def over_grpc():
        """Unlike the SDKs, it sends no pings and does not reconnect."""
        async with grpc.aio.insecure_channel(rpc.address) as channel:
            selection = pb.Selection(resource=BUSY, namespaces=[scene.namespace])
            call = MuxdServiceStub(channel).Watch(pb.WatchRequest(selections=[selection]))
            return await anext(e.revision async for batch in call for e in batch.events if e.name)

    async with (
        Balancer(str(daemon.http_address), idle=limit) as http,
        Balancer(str(daemon.grpc_address), idle=limit) as rpc,
        asyncio.TaskGroup() as tasks,
    ):
        both = [tasks.create_task(watch()) for watch in (over_http, over_grpc)]
        await asyncio.sleep(1.7 * limit)
        assert (http.cuts, rpc.cuts) == (0, 0)
        revision = await scene.write(BUSY)
        assert await asyncio.gather(*both) == [revision, revision]
