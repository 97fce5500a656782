"""`--write` leaves nothing behind, and touches nothing of anyone else's."""

import asyncio

import pytest

from muxd.api.resource import Resource
from muxd.api.upstream import UpstreamError
from muxd.check import Pace
from muxd.check.attempts import Attempts
from muxd.check.manifest import Template
from muxd.check.trials import Trials
from muxd.check.writer import Writer
from muxd.config import ConfigError
from muxd.kube.client import Client
from muxd.kube.credentials import Credentials
from tests.check.front import Front
from tests.check.runs import CONFIGMAP, run
from tests.harness.api import ApiError

HASTY = Pace(limit=150, patience=60, listen=0.2)


async def test_a_failure_half_way_through_creating_leaves_nothing(sim, tmp_path):
    class HasAQuota(Front):
        async def forward(self, request):
            if request.method == "POST" and len(sim.cluster.state("configmaps")) == 2:
                raise ApiError(403, "exceeded quota", "")
            return await super().forward(request)

    async with HasAQuota(sim.url).serving(tmp_path / "kubeconfig") as kubeconfig:
        with pytest.raises(UpstreamError, match=r"cannot create .* exceeded quota"):
            await run("cm", kubeconfig, manifest=CONFIGMAP)

    assert [change.type for change in sim.cluster.history("configmaps")].count("DELETED") == 2
    assert sim.cluster.state("configmaps") == {}


async def interrupted(check, arrived, go_on):
    """Cancels it again and again while a request is held, and returns its finished task."""
    task = asyncio.create_task(check)
    await arrived.wait()
    for _ in range(20):
        task.cancel()
        await asyncio.sleep(0)
    go_on.set()
    await asyncio.wait([task])
    return task


async def test_an_interruption_waits_for_a_creation_in_flight(sim, tmp_path):
    arrived, go_on = asyncio.Event(), asyncio.Event()

    class IsSlowToCreate(Front):
        async def forward(self, request):
            if request.method == "POST":
                arrived.set()
                await go_on.wait()
            return await super().forward(request)

    async with IsSlowToCreate(sim.url).serving(tmp_path / "kubeconfig") as kubeconfig:
        task = await interrupted(run("cm", kubeconfig, manifest=CONFIGMAP), arrived, go_on)

    assert task.cancelled()
    assert [change.type for change in sim.cluster.history("configmaps")] == ["ADDED", "DELETED"]


async def test_an_interruption_waits_for_an_apply_that_creates(sim, tmp_path):
    arrived, go_on = asyncio.Event(), asyncio.Event()

    class IsSlowToApply(Front):
        async def apply(self, path, obj):
            if "data" in obj:
                arrived.set()
                await go_on.wait()
            return await super().apply(path, obj)

    async with IsSlowToApply(sim.url).serving(tmp_path / "kubeconfig") as kubeconfig:
        task = await interrupted(
            run("cm", kubeconfig, manifest=CONFIGMAP, pace=HASTY), arrived, go_on
        )

    assert task.cancelled()
    assert [change.type for change in sim.cluster.history("configmaps")].count("ADDED") == 6
    assert sim.cluster.state("configmaps") == {}


async def test_a_name_that_is_taken_is_not_deleted(sim, tmp_path):
    sim.faults.fail("configmaps", 409, verb="create")
    with pytest.raises(UpstreamError, match="409"):
        await run("cm", sim.write_kubeconfig(tmp_path / "kubeconfig"), manifest=CONFIGMAP)
    assert "DELETE" not in {request.method for request in sim.requests}


async def test_a_missing_namespace_is_bad_usage(sim, tmp_path):
    kubeconfig = sim.write_kubeconfig(tmp_path / "kubeconfig")
    with pytest.raises(ConfigError, match=r"nowhere.* not found"):
        await run("cm", kubeconfig, manifest=CONFIGMAP, namespace="nowhere")


async def test_an_object_that_someone_replaced_is_left_alone(cluster, api, namespace):
    resource = Resource(group="", version="v1", plural="configmaps", kind="ConfigMap")
    template = Template("v1", namespace, CONFIGMAP | {"metadata": {}})
    async with Client(await Credentials.load(cluster.kubeconfig), user_agent="test") as client:
        writer = Writer(client, resource, template, "")
        await writer.seed()
        theirs = []
        for item in writer.alive:
            await api.delete("configmaps", item.name, namespace)
            theirs.append(
                (await api.apply("configmaps", item.name, namespace, data={}))["metadata"]
            )

        await writer.churn()
        await Trials(writer, Attempts(), HASTY).run()
        assert await writer.clean_up() == []

    left = (await api.list("configmaps", namespace))["items"]
    assert [obj["metadata"] for obj in left] == theirs
