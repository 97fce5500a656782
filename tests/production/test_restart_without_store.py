"""muxd is killed, and a new process with nothing on disk takes over all its subscribers."""

import asyncio
import contextlib
import itertools

from muxd_client import AsyncClient, Selection
from tests.harness.api import revision_of
from tests.harness.daemon import Subscriber
from tests.harness.serve import MuxdServer
from tests.harness.wait import until

SOURCES, EACH = 200, 5


def batches(names):
    return [names[i : i + 20] for i in range(0, len(names), 20)]


async def test_200_sources_and_1000_subscribers_resume(cluster, api, namespace, tmp_path):
    names = [f"{namespace}-{i}" for i in range(SOURCES)]
    for some in batches(names):
        await asyncio.gather(*(api.create("namespaces", {"metadata": {"name": n}}) for n in some))
    settings = {"sources": [{"resource": "configmaps", "namespaces": names}]}
    settings |= {"unreachableAfter": "30s"}
    written = {name: [] for name in names}

    async def write(key):
        obj = {"metadata": {"name": key}}
        for some in batches(names):
            made = await asyncio.gather(*(api.create("configmaps", obj, namespace=n) for n in some))
            for name, one in zip(some, made, strict=True):
                written[name].append(("ADDED", key, revision_of(one)))

    async def write_something_unwatched():
        for i in itertools.count():
            await api.apply("endpoints", "unwatched", namespace, labels={"i": str(i)})
            await asyncio.sleep(0.05)  # The pace of the load.

    @contextlib.asynccontextmanager
    async def subscribed(process, cursors):
        muxd = MuxdServer(tmp_path, cluster.kubeconfig, settings, name=process)
        async with muxd.running(), AsyncClient(muxd.grpc_address) as client:
            subscribers = [
                Subscriber(client.watch(Selection("configmaps", namespaces=name), cursor=cursor))
                for name, cursor in zip(names * EACH, cursors, strict=True)
            ]
            try:
                yield muxd, subscribers
            finally:
                await asyncio.gather(*(subscriber.close() for subscriber in subscribers))
        assert not muxd.first_traceback()

    async def all_hold(subscribers, key):
        for subscriber in subscribers:
            await until(lambda s=subscriber: s.resets or key in s.names, 90)

    async with asyncio.TaskGroup() as tasks:
        foreign = tasks.create_task(write_something_unwatched())
        async with subscribed("old", [None] * SOURCES * EACH) as (muxd, before):
            for subscriber in before:
                await subscriber.synced()
            await write("before")
            await all_hold(before, "before")
            muxd.stop()
        await write("meanwhile")
        async with subscribed("new", [s.watch.cursor for s in before]) as (muxd, after):
            await all_hold(after, "meanwhile")
            assert [s.resets for s in after if s.resets] == []
            await write("after")
            await all_hold(after, "after")
        foreign.cancel()

    seen = [first.changes + second.changes for first, second in zip(before, after, strict=True)]
    assert seen == [written[name] for name in names * EACH]
    assert muxd.log().count("backfilled to revision") == SOURCES
