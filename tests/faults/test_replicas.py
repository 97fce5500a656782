"""Clients that move between replicas which are not in step."""

import asyncio
import contextlib

from muxd.api.work import finish
from muxd_client import EventType
from tests.harness.api import Api, revision_of
from tests.harness.daemon import running
from tests.harness.wait import until


def shim(muxd):
    return Api(f"http://{muxd.daemon.http_address}")


async def take(events, count):
    async with contextlib.aclosing(events):
        taken = [await anext(events) for _ in range(count)]
    return [(e["type"], e["object"]["metadata"]["name"], revision_of(e["object"])) for e in taken]


async def test_a_list_continues_on_a_lagging_replica_and_on_a_new_one(sim, start):
    lagging = await start()
    await lagging.client.list("configmaps")
    slow, *_ = await until(lambda: sim.faults.watches("configmaps"))
    slow.stream.hold()
    sim.cluster.apply("configmaps", "listed")
    listing = await (await start()).client.list("configmaps")
    assert [obj.name for obj in listing.objects] == ["listed"]
    expected = [
        ("ADDED", "later", sim.cluster.apply("configmaps", "later")),
        ("DELETED", "listed", sim.cluster.delete("configmaps", "listed")),
    ]

    async def continue_on(muxd):
        async with shim(muxd) as api:
            events = api.watch("configmaps", resourceVersion=listing.revision)
            over_http = asyncio.create_task(take(events, 2))
            subscriber = muxd.subscribe("configmaps", cursor=listing.cursor)
            await until(
                lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == 2 or over_http.done()
            )
            slow.stream.release()
            await subscriber.reached(expected[-1][2])
            assert (subscriber.changes, subscriber.resets) == (expected, [])
            assert await over_http == expected

    await continue_on(lagging)
    await continue_on(await start())


async def test_a_resume_inside_a_revision_that_spans_namespaces_a_and_a_b(sim, start):
    keys = ["a-b/x", "a-b/y", "a/x", "a/y"]  # By bytes. As pairs, `a` would come first.
    for key in keys:
        sim.cluster.apply("events", *reversed(key.split("/")))
    one, other = await start(), await start()
    await other.subscribe("events").synced()
    subscriber = await one.subscribe("events").synced()
    sim.cluster.expire("events", keys)
    last = sim.cluster.apply("events", "last")
    await subscriber.reached(last)

    def deleted(by):
        return [f"{event.namespace}/{event.name}" for event in by.of(EventType.DELETED)]

    assert deleted(subscriber) == keys
    for seen, event in enumerate(subscriber.of(EventType.DELETED), 1):
        resumed = other.subscribe("events", cursor=event.cursor)
        await resumed.reached(last)
        assert (deleted(resumed), resumed.resets) == (keys[seen:], [])


async def test_a_stopping_replica_sends_a_last_bookmark_and_closes_one_by_one(sim, tmp_path):
    count, grace = 50, 0.5
    clock = asyncio.get_running_loop().time
    version = sim.cluster.revision

    async def follow(api):
        query = {"resourceVersion": version, "allowWatchBookmarks": True}
        events = [event async for event in api.watch("configmaps", **query)]
        return clock(), (events[-1]["type"], revision_of(events[-1]["object"]))

    async with contextlib.AsyncExitStack() as clients:
        async with running(sim.write_kubeconfig(tmp_path / "k"), shutdown_grace=grace) as muxd:
            api = await clients.enter_async_context(shim(muxd))
            await api.list("configmaps")
            followers = [asyncio.create_task(follow(api)) for _ in range(count)]
            await until(lambda: len(finish(muxd.daemon.hub.status()).subscriptions) == count)
            current = sim.cluster.apply("services", "unwatched")
            stopping = clock()
        ends = sorted(await asyncio.gather(*followers))

    assert {last for _, last in ends} == {("BOOKMARK", current)}
    # A busy machine can only make a close later, so none may come before its turn.
    assert all(when > stopping + (turn - 1) * grace / count for turn, (when, _) in enumerate(ends))
