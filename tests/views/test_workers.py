"""Both forms of the Python worker: several views at once, their conditions, and readiness."""

import asyncio
import contextlib
import threading
from dataclasses import replace

import grpc
import pytest

from muxd_client import ConfigError, DeadlineExceededError, InvalidArgumentError, MuxdError
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views import AsyncWorker, Condition, Worker
from tests.client.standin import StandIn
from tests.harness.wait import until
from tests.views.apps import APPS, build

OTHERS = replace(APPS, plural="others", kind="Other")
BUILDING = Condition("syncing", "it has not been built yet")
BUILT = pb.DeriveResponse(built=pb.ViewBuilt(revision=1))


@pytest.fixture(params=[Worker, AsyncWorker])
def form(request):
    return request.param


def running(worker):
    @contextlib.asynccontextmanager
    async def blocking():
        with worker.running():
            yield

    return blocking() if isinstance(worker, Worker) else worker.running()


def wait_ready(worker, timeout=30):
    if isinstance(worker, Worker):
        return asyncio.to_thread(worker.wait_ready, timeout)
    return worker.wait_ready(timeout)


def told(state, message="", *, served=False):
    state = f"SOURCE_STATE_{state.upper()}"
    return pb.DeriveResponse(condition={"state": state, "message": message, "served": served})


async def becomes(worker, condition):
    await until(lambda: worker.conditions[APPS.name] == condition, 30, str(condition))


async def test_one_worker_serves_several_views(sim, muxd, form):
    sim.cluster.apply("configmaps", "c")
    worker = form(str(muxd.daemon.grpc_address), APPS, OTHERS)
    assert (worker.ready, worker.conditions) == (
        False,
        {APPS.name: BUILDING, OTHERS.name: BUILDING},
    )
    async with running(worker):
        await wait_ready(worker)
        for view in APPS, OTHERS:
            assert [item.name for item in (await muxd.client.list(view.name)).objects] == ["c"]
    assert set(worker.conditions.values()) == {Condition("stale", "the worker has stopped")}
    with pytest.raises(MuxdError, match="the worker has stopped"):
        await wait_ready(worker)


async def test_a_slow_view_holds_up_readiness_but_no_other_view(sim, muxd):
    sim.cluster.apply("configmaps", "c")
    go_on = threading.Event()
    slow = replace(OTHERS, build=lambda *arguments: go_on.wait(30) and build(*arguments))
    with (worker := Worker(str(muxd.daemon.grpc_address), slow, APPS)).running():
        await until(lambda: worker.conditions[APPS.name].served)
        with pytest.raises(DeadlineExceededError, match=f"in time: {slow.name}: [^;]*$"):
            worker.wait_ready(0)
        go_on.set()
        await wait_ready(worker)


async def test_one_refused_view_stops_them_all(muxd, form):
    refused = replace(APPS, group="events.k8s.io", plural="events")
    worker = form(str(muxd.daemon.grpc_address), APPS, refused)
    with pytest.raises(InvalidArgumentError, match="the cluster's"):
        await (asyncio.to_thread(worker.run) if form is Worker else worker.run())
    assert all("the cluster's" in c.message and not c.served for c in worker.conditions.values())
    with pytest.raises(InvalidArgumentError):
        async with running(worker):
            await wait_ready(worker)
    with pytest.raises(InvalidArgumentError):
        await wait_ready(worker)


def test_a_worker_needs_distinct_definitions(form):
    for views, why in ((APPS, APPS), "two views are named"), (([APPS],), "not a ViewDefinition"):
        with pytest.raises(ConfigError, match=why):
            form("unix:unused", *views)


async def test_the_condition_is_what_muxd_last_said(form):
    conditions = [
        Condition("missing", "things is not installed"),
        Condition("live", served=True),
        Condition("stale", "its input is behind", served=True),
        Condition("stale", "for too long"),
    ]
    gates, steps = [asyncio.Event() for _ in conditions], [pb.DeriveResponse()]
    for condition, gate in zip(conditions, gates, strict=True):
        steps += [told(condition.state, condition.message, served=condition.served), BUILT, gate]
    async with StandIn(steps) as server, running(worker := form(server.address, APPS)):
        for condition, gate in zip(conditions, gates, strict=True):
            await becomes(worker, condition)
            assert worker.ready == condition.served
            if not condition.served:
                with pytest.raises(DeadlineExceededError, match=condition.message):
                    await wait_ready(worker, 0)
            gate.set()
        await becomes(worker, Condition("syncing", f"muxd at {server.address} ended the stream"))


@pytest.mark.parametrize(
    ("code", "state"),
    [
        (grpc.StatusCode.UNAVAILABLE, "syncing"),
        (grpc.StatusCode.ALREADY_EXISTS, "syncing"),
        (grpc.StatusCode.NOT_FOUND, "missing"),
        (grpc.StatusCode.FAILED_PRECONDITION, "stale"),
    ],
)
async def test_a_lost_stream_is_unready_until_the_view_is_built_again(form, code, state):
    lose, accept, finish, never = (asyncio.Event() for _ in range(4))
    first = [told("live", served=True), lose, (code, "why")]
    second = [accept, pb.DeriveResponse(), finish, BUILT, never]  # As an older muxd would say it.
    async with StandIn(first, second) as server, running(worker := form(server.address, APPS)):
        await wait_ready(worker)
        lose.set()
        await becomes(worker, Condition(state, "why"))
        accept.set()
        await becomes(worker, BUILDING)
        finish.set()
        await wait_ready(worker)
        assert worker.conditions == {APPS.name: Condition("live", served=True)}
