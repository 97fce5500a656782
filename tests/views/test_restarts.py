"""A view's clients through its worker's return and the ends of muxd's process, on a real server."""

import asyncio
import contextlib
import itertools
from dataclasses import replace

import pytest

from muxd_client import AsyncClient, Selection
from muxd_client.views import AsyncWorker, Input
from tests.harness.daemon import Subscriber
from tests.harness.serve import MuxdServer
from tests.harness.wait import until
from tests.store.test_restarts import stored
from tests.views.apps import APPS, working


@pytest.fixture(autouse=True)
async def foreign_writer(api, namespace):
    async def write():
        for number in itertools.count():
            await api.apply("serviceaccounts", "foreign", namespace, labels={"n": str(number)})
            await asyncio.sleep(0.04)

    writer = asyncio.create_task(write())
    yield
    assert not writer.done(), writer.exception()
    writer.cancel()
    await asyncio.wait([writer])


@pytest.mark.parametrize("secrets", [True, False], ids=["secrets stored", "secrets backfilled"])
async def test_nobody_is_reset_and_all_get_the_events_of_an_undisturbed_replica(
    api, cluster, namespace, start, tmp_path, secrets
):
    async def write():
        """One revision adds three outputs, and the next changes them all."""
        name = f"n{next(numbers)}"
        data = {"outputs": f"{name}a,{name}b,{name}c", "namespace": namespace, "name": name}
        await api.apply("configmaps", name, namespace, data=data)
        await api.apply("secrets", name, namespace)
        await until(lambda: ("MODIFIED", f"{name}c") in [it[:2] for it in witness.changes])

    async def all_agree():
        for subscriber, skipped in subscribers:
            due = witness.changes[skipped:]
            await until(lambda: subscriber.resets or len(subscriber.changes) >= len(due), 60)  # noqa: B023
            assert (subscriber.resets, subscriber.changes) == ([], due)

    def subscribe(skipped, **start):
        subscribers.append((Subscriber(client.watch(APPS.name, **start)), skipped))
        stack.push_async_callback(subscribers[-1][0].close)

    scoped = {
        "primary": Selection("configmaps", namespaces=namespace),
        "inputs": [Input(Selection("secrets", namespaces=namespace))],
    }
    settings = {"stateDir": tmp_path / "state", "stateSecrets": secrets, "unreachableAfter": "20s"}
    server = MuxdServer(tmp_path, cluster.kubeconfig, settings | {"stallAfter": "300ms"})
    worker = AsyncWorker(server.grpc_address, replace(APPS, **scoped))
    calm, numbers, subscribers = await start(cluster.kubeconfig), itertools.count(), []
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(working(calm, **scoped))
        witness = await calm.subscribe(APPS.name).synced()
        client = await stack.enter_async_context(AsyncClient(server.grpc_address))

        async with server.running():
            async with worker.running():
                subscribe(0)
                await subscribers[0][0].synced()
                await write()
                await all_agree()
                await stored(client)
            await write()
            async with worker.running():
                await all_agree()
                await write()
                await all_agree()
                server.stop()  # With SIGKILL, and most likely before the disk has the last write.

        for _ in "after the kill", "after a graceful end":
            cut = len(witness.changes) - 2  # Inside the last revision that the process served.
            last = [event for event in witness.events if event.name and event.cursor][cut - 1]
            await write()
            async with server.running():
                subscribe(cut, cursor=last.cursor)
                subscribe(cut, after_revision=last.revision)
                await subscribers[-1][0].told("stalled", "has not been built")
                async with worker.running():
                    await write()
                    await all_agree()
                    assert await asyncio.to_thread(server.terminate) == 0
    assert not server.first_traceback()
