"""Views under races, lagging replicas and workers that do not behave."""

import asyncio
import json

import grpc
import pytest

from muxd.config import Address
from muxd_client import AsyncClient, Selection
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from muxd_client.views import AsyncWorker, Input
from tests.harness.daemon import Subscriber, daemon_for
from tests.harness.process import free_ports
from tests.harness.wait import until
from tests.views.apps import APPS, SPAN, working

NAME = "apps.test.example"


async def test_a_watch_that_opens_while_its_view_registers_gets_the_view(sim, muxd):
    sim.cluster.apply("configmaps", "a")
    async with AsyncWorker(str(muxd.daemon.grpc_address), APPS).running():
        subscribers = []
        while not (await muxd.client.status()).views:
            subscribers.append(muxd.subscribe(NAME))
            await asyncio.sleep(0.02)  # To spread them over the registration.
        for subscriber in subscribers:
            assert (await subscriber.synced()).names == {"a"}


async def test_a_worker_registers_again_after_a_restart(sim, tmp_path):
    sim.cluster.apply("configmaps", "a")
    address = Address(host="127.0.0.1", port=free_ports(1)[0])
    kubeconfig = sim.write_kubeconfig(tmp_path / "kubeconfig")
    async with AsyncWorker(str(address), APPS).running(), AsyncClient(str(address)) as client:
        subscriber = Subscriber(client.watch(NAME))
        async with daemon_for(kubeconfig, grpc_listen=address):
            await subscriber.synced()
        sim.cluster.apply("configmaps", "b")
        async with daemon_for(kubeconfig, grpc_listen=address):
            assert (await subscriber.synced(2)).names == {"a", "b"}
            await subscriber.close()


@pytest.mark.parametrize(("writable", "expected"), [(False, ["b"]), (True, ["a", "b"])])
async def test_only_a_writable_view_repeats_an_unchanged_output(sim, muxd, writable, expected):
    sim.cluster.apply("configmaps", "a")
    async with working(muxd, writable=writable):
        subscriber = await muxd.subscribe(NAME).synced()
        sim.cluster.apply("configmaps", "a", labels={"changes": "no-output"})
        await subscriber.reached(sim.cluster.apply("configmaps", "b") * SPAN)
    assert [name for _, name, _ in subscriber.changes] == expected


async def test_a_replica_whose_inputs_lag_does_not_trust_lists_about_a_resumed_client(
    api, cluster, proxy, namespace, start
):
    ahead, behind = await start(cluster.kubeconfig), await start(proxy.kubeconfig)
    scoped = {
        "primary": Selection("configmaps", namespaces=namespace),
        "inputs": [Input(Selection("secrets", namespaces=namespace))],
    }
    await api.apply("configmaps", "a", namespace)
    async with working(ahead, **scoped), working(behind, **scoped):
        first, bystander = (
            await ahead.subscribe(NAME).synced(),
            await behind.subscribe(NAME).synced(),
        )
        proxy.hold("secrets")
        await api.apply("secrets", "brief", namespace)
        await until(lambda: first.changes)
        cursor = await first.close()
        await api.delete("secrets", "brief", namespace)
        await api.apply("configmaps", "b", namespace)
        await until(lambda: "b" in bystander.names)

        resumed = behind.subscribe(NAME, cursor=cursor)
        await resumed.told("stalled", "secrets")
        assert not resumed.changes
        proxy.release("secrets")
        await resumed.synced()
    assert resumed.state[NAME, "a"].object["status"]["found"] == []


async def test_a_compacted_resume_point_resets_once_and_does_not_loop(sim, muxd):
    sim.faults.bookmarks(enabled=False)
    async with working(muxd):
        first = await muxd.subscribe(NAME).synced()
        sim.cluster.apply("services", "unwatched")
        sim.faults.hold_lists("secrets")
        written = sim.cluster.apply("configmaps", "a")
        await until(
            lambda: any(r.resource == "secrets" and "limit" in r.query for r in sim.requests)
        )
        sim.faults.release_lists("secrets")
        await first.reached(written * SPAN)
        # The list's own revision is certain. The next one is proved on top of it, and is not.
        await first.reached(sim.cluster.apply("configmaps", "b") * SPAN)
        cursor = await first.close()
        sim.cluster.apply("services", "later")
        sim.cluster.compact()

        resumed = await muxd.subscribe(NAME, cursor=cursor).synced()
        assert resumed.resets == ["expired"]
        await resumed.reached(sim.cluster.revision * SPAN)
        again = muxd.subscribe(NAME, cursor=await resumed.close())
        await again.reached(sim.cluster.apply("configmaps", "c") * SPAN)
        assert not again.resets


class TestAWorkerWrittenByHand:
    @pytest.fixture
    async def call(self, sim, muxd):
        sim.cluster.apply("configmaps", "a")
        definition = pb.ViewDefinition(
            group="raw.example",
            version="v1",
            plural="raws",
            kind="Raw",
            code_version="1",
            primary=pb.Selection(resource="configmaps"),
        )
        async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
            call = MuxdServiceStub(channel).Derive()
            await call.write(pb.DeriveRequest(definition=definition))
            yield call

    async def task(self, call):
        while not (response := await call.read()).tasks:
            pass
        return response.tasks[0]

    async def answer(self, call, task, *outputs):
        result = pb.TaskResult(id=task.id, outputs=[pb.Output(object=o) for o in outputs])
        await call.write(pb.DeriveRequest(results=[result]))

    @pytest.mark.parametrize(
        "output", [b"{", b"[]", b'{"metadata":{"name":"a/b"}}', b'{"metadata":{"name":"\xff"}}']
    )
    async def test_an_unusable_output_goes_to_on_error(self, muxd, call, output):
        await self.answer(call, await self.task(call))
        await self.answer(call, await self.task(call), output)
        fallback = await self.task(call)
        assert (fallback.type, "unusable" in fallback.error) == (pb.TASK_TYPE_ON_ERROR, True)
        await self.answer(call, fallback, json.dumps({"metadata": {"name": "failed"}}).encode())
        assert (await muxd.subscribe("raws").synced()).names == {"failed"}

    async def test_a_result_for_no_task_ends_the_stream_with_the_reason(self, call):
        await self.answer(call, pb.Task(id=99))
        with pytest.raises(grpc.aio.AioRpcError, match="which no task had"):
            while True:
                await call.read()

    async def test_a_slow_worker_is_reported_and_slows_no_other_view(self, sim, muxd, call):
        await self.answer(call, await self.task(call))
        await self.answer(call, await self.task(call))
        slow = await muxd.subscribe("raws").synced()
        async with working(muxd):
            other = await muxd.subscribe(NAME).synced()
            await other.reached(sim.cluster.apply("configmaps", "b") * SPAN)
            await slow.told("stale", "not answering")
            assert other.names == {"a", "b"}
        await self.answer(call, await self.task(call))
        await self.answer(call, await self.task(call), b'{"metadata":{"name":"b"}}')
        await slow.told("live")  # As of its first answer, which may be before its second.
        await slow.reached(sim.cluster.revision * SPAN)
        assert slow.names == {"b"}
