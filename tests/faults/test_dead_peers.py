"""A connection stops carrying anything, and nobody closes it."""

import asyncio
import contextlib

from muxd.api.work import finish
from muxd.rpc import server
from muxd_client import AsyncClient, _channel
from tests.harness.api import Api, revision_of
from tests.harness.daemon import Subscriber
from tests.harness.relay import Relay
from tests.harness.wait import until


def subscriptions(muxd):
    return len(finish(muxd.daemon.hub.status()).subscriptions)


def hastened(options):
    """The same pings, thirty times as often."""
    return [
        (
            name,
            value // 30
            if name.endswith("_ms") and ("keepalive" in name or "ping" in name)
            else value,
        )
        for name, value in options
    ]


async def test_muxd_hangs_up_on_a_dead_api_server_and_loses_nothing(sim, start):
    muxd = await start(watch_timeout=1)
    subscriber = await muxd.subscribe("configmaps").synced()
    await until(lambda: sim.faults.silence("configmaps"))
    dead = sim.faults.watches("configmaps")

    revision = sim.cluster.apply("configmaps", "meanwhile")

    await subscriber.reached(revision)
    await until(lambda: not set(dead) & set(sim.faults.watches("configmaps")))
    assert (subscriber.changes, subscriber.resets) == ([("ADDED", "meanwhile", revision)], [])


async def test_muxd_and_the_sdk_each_notice_that_the_other_is_dead(sim, start, monkeypatch):
    monkeypatch.setattr(server, "_OPTIONS", hastened(server._OPTIONS))
    monkeypatch.setattr(_channel, "_OPTIONS", dict(hastened(_channel._OPTIONS.items())))
    muxd = await start()
    disconnects = []
    async with Relay(muxd.daemon.grpc_address.port) as link, AsyncClient(link.address) as client:
        subscriber = Subscriber(client.watch("configmaps", on_disconnect=disconnects.append))
        await subscriber.synced()
        await until(lambda: subscriptions(muxd))
        subscriber.events.clear()  # At this pace, a busy machine may break the first snapshot.

        link.die()
        disconnects.clear()
        revision = sim.cluster.apply("configmaps", "meanwhile")

        await until(lambda: disconnects, 30, "the SDK to notice")
        await until(lambda: not subscriptions(muxd), 30, "muxd to free the subscription")
        assert subscriber.changes == []
        link.revive()
        await subscriber.reached(revision)
        assert (subscriber.changes, subscriber.resets) == ([("ADDED", "meanwhile", revision)], [])
        await subscriber.close()


async def test_a_dead_http_client_is_freed_by_its_timeout_or_by_what_it_leaves_unread(sim, start):
    muxd, other = await start(write_timeout=0.5), await start()
    for replica in (muxd, other):
        await replica.client.list("configmaps", "secrets")
    version = sim.cluster.revision
    async with (
        Relay(muxd.daemon.http_address.port, receive_buffer=1 << 16) as link,
        Api(f"http://{link.address}") as api,
    ):
        busy = asyncio.ensure_future(anext(api.watch("configmaps", resourceVersion=version)))
        await until(lambda: subscriptions(muxd) == 1)
        quiet = api.watch("secrets", resourceVersion=version, timeoutSeconds=2)
        quiet = asyncio.ensure_future(anext(quiet, None))
        await until(lambda: subscriptions(muxd) == 2 or quiet.done())

        link.die()
        missed = [
            sim.cluster.apply("configmaps", "c", data={"k": f"{i:0500000}"}) for i in range(8)
        ]

        await until(lambda: not subscriptions(muxd), 30, "muxd to free both watches")
        assert not busy.done()
        for reading in (busy, quiet):
            reading.cancel()
        await asyncio.gather(busy, quiet, return_exceptions=True)

    async with (
        Api(f"http://{other.daemon.http_address}") as api,
        contextlib.aclosing(api.watch("configmaps", resourceVersion=version)) as events,
    ):
        assert [revision_of((await anext(events))["object"]) for _ in missed] == missed
