"""A large revision is built and committed in slices, and no reader can tell."""

import asyncio
import random
import uuid
from dataclasses import replace

import pytest

from muxd.aio.slices import SLICE_SECONDS
from muxd.api.events import EventType, Reason
from muxd.api.request import AtLeast, Order, Selection
from muxd.core.derived import view_revision
from muxd.views.outputs import _uuid5
from muxd.views.planner import GROUP_JOBS
from muxd_client.views import Lookup
from tests.harness.wait import until
from tests.production.counted import SLICE, Counted
from tests.simulation.client import CALLER
from tests.simulation.clock import run, virtual
from tests.views.apps import APPS, SPAN, working
from tests.views.rig import ViewRig

PODS = 600


def stamped(pod, related):
    (secret,) = related[0]
    metadata = {"name": pod["metadata"]["name"], "labels": pod["metadata"]["labels"]}
    yield {"metadata": metadata, "status": secret["metadata"]["labels"]}


JOINS = replace(APPS, primary="pods", related=lambda _: [Lookup("secrets")], build=stamped)
COPIES = replace(
    APPS, plural="copies", primary="leases", inputs=(), related=lambda _: (), build=lambda p, _: [p]
)


async def joined(rig, pods=PODS):
    """From here on, a slice holds about a hundred units of work."""
    rig.cluster.put("secrets", "a/s", v="0")
    rig.cluster.put("pods", *(f"a/p{i:04}" for i in range(pods)))
    stream = await rig.work(JOINS)
    asyncio.get_running_loop().cost = SLICE_SECONDS / 100
    return stream, rig.source(JOINS.name)


async def inside_a_commit(view):
    """Returns between two of its slices."""
    while not view.committing:
        await asyncio.sleep(SLICE_SECONDS / 4)


async def read(subscription, events):
    while True:
        events += (await subscription.next()).events


async def watch(rig, selection, order=Order.DEFAULT):
    subscription = await rig.hub.watch([selection], order, AtLeast(), caller=CALLER)
    subscription.bookmark_interval, events = 0.001, []
    rig.tasks.spawn(read(subscription, events), "reader")
    return events


def changes(events):
    return [(e.record.key, e.revision) for e in events if e.type is EventType.MODIFIED]


def expected(view, *revisions, pods=PODS):
    return [
        (f"a/p{i:04}", view_revision(revision, view.tag, remaining=pods - 1 - i))
        for revision in revisions
        for i in range(pods)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_nobody_is_shown_half_a_revision(seed):
    async def story(chance):
        async with ViewRig() as rig:
            _, view = await joined(rig)
            everything, written = Selection(JOINS.name), []
            followers = [await watch(rig, everything, order) for order in Order]
            for v in range(1, 4):
                written.append(rig.cluster.put("secrets", "a/s", v=str(v)))
                await inside_a_commit(view)
                await asyncio.sleep(chance.uniform(0, SLICE_SECONDS))
                assert view.committing
                page, joiner = await asyncio.gather(
                    rig.hub.list([everything], Order.DEFAULT, AtLeast(), caller=CALLER),
                    watch(rig, everything),
                )
                assert page.revision == view_revision(page.revision // SPAN, view.tag)
                states = {found.record.body.partition(b'"status"')[2] for found in page.objects}
                assert (len(page.objects), len(states)) == (PODS, 1)
                await asyncio.sleep(1)
                (synced,) = (e.revision for e in joiner if e.type is EventType.SYNCED)
                assert synced == view_revision(written[-1], view.tag)

            for order, events in zip(Order, followers, strict=True):
                assert changes(events) == expected(view, *written)
                assert not {EventType.RESET, EventType.STATUS} & {e.type for e in events}
                marks = {e.revision for e in events if e.type is EventType.BOOKMARK}
                if order is Order.SOURCE:  # Nothing is held, so a bookmark may repeat an event.
                    marks -= {revision for _, revision in changes(events)}
                assert all(mark == view_revision(mark // SPAN, view.tag) for mark in marks), order

    run(story(random.Random(seed)), seed)


@virtual
async def test_a_commit_outlasts_its_worker():
    async with ViewRig() as rig:
        stream, view = await joined(rig)
        events = await watch(rig, Selection(JOINS.name))
        revision = rig.cluster.put("secrets", "a/s", v="1")
        await inside_a_commit(view)
        stream.task.cancel()
        await asyncio.sleep(1)
        assert changes(events) == expected(view, revision)
        assert not rig.views.status()[0].worker


@virtual
async def test_a_view_that_is_discarded_inside_a_commit_stays_empty():
    async with ViewRig() as rig:
        _, view = await joined(rig)
        rig.cluster.put("secrets", "a/s", v="1")
        await inside_a_commit(view)
        view.discard(Reason.STALE, "a test")
        await asyncio.sleep(1)
        assert (len(view.cache.store), view.progress.frontier, view.committing) == (0, 0, 0)


@virtual
async def test_the_worker_gets_a_large_revision_in_groups_and_only_so_far_ahead():
    async with ViewRig() as rig:
        stream, view = await joined(rig, 10 * GROUP_JOBS)
        stream.sent.clear()
        stream.answering.clear()
        revision = rig.cluster.put("secrets", "a/s", v="1")
        await asyncio.sleep(2)
        assert 1 < len(stream.sent) < 10
        assert max(stream.sent) <= GROUP_JOBS
        assert rig.views.status()[0].lag == 1
        stream.answering.set()
        await asyncio.sleep(3)
        assert (view.progress.frontier // SPAN, rig.views.status()[0].lag) == (revision, 0)


@virtual
async def test_a_small_view_waits_neither_for_a_large_one_nor_for_bulk_work():
    def toil():
        while True:
            yield

    async with ViewRig() as rig:
        await rig.work(COPIES)
        small = await rig.subscribe(COPIES.name)
        _, large = await joined(rig, 3000)
        for i in range(100):
            rig.tasks.spawn(rig.session.dispatcher.share(i, "").run(toil()), "toil")
        revision = rig.cluster.put("secrets", "a/s", v="1")
        await asyncio.sleep(0.3)
        # Less than one turn of bulk work takes to come round.
        assert await rig.hold(small, "leases", "a/y") < 100 * SLICE_SECONDS
        assert large.progress.frontier // SPAN < revision


def test_a_derived_uid_is_a_version_5_uuid():
    for name in (f"uid/é{i}" for i in range(100)):
        assert _uuid5(name) == str(uuid.uuid5(uuid.NAMESPACE_OID, name))


MANY = 3000


def dear_related(primary):
    labels = primary.get("data", {}).get("labels", "")
    yield Lookup("secrets", name="" if labels else "shared", labels=labels)


def dear_build(primary, related):
    """One primary has many outputs, and one many related objects. The rest fail or collide."""
    name, found = primary["metadata"]["name"], related[0]
    state = found[0]["state"] if found else ""
    if state == "fail" and name != "wide":
        raise RuntimeError
    names = [f"w{i}" for i in range(MANY)] if name == "wide" else [name]
    for output in ["same"] if state == "collide" else names:
        yield {"metadata": {"name": output}, "status": {"state": state, "found": len(found)}}


async def test_no_step_grows_with_a_view(sim, muxd, monkeypatch, caplog):
    caplog.set_level("ERROR", "muxd_client.views")
    cluster, counted = sim.cluster, Counted()
    for i in range(MANY):
        cluster.apply("configmaps", f"c{i}")
        cluster.apply("secrets", f"s{i}", labels={"k": "1"}, state="")
    cluster.apply("configmaps", "wide")
    cluster.apply("secrets", "shared", state="first")
    await muxd.subscribe("configmaps", "secrets").synced()
    await muxd.subscribers.pop().close()
    monkeypatch.setattr("muxd.views.pace.stopwatch", counted.stopwatch)

    with counted.counting(muxd.daemon.hub.dispatcher, monkeypatch):
        async with working(muxd, related=dear_related, build=dear_build):
            (view,) = (d.source for d in muxd.daemon.hub.drivers() if d.source.name == APPS.name)

            async def failing_after(revision):
                await until(lambda: view.progress.frontier // SPAN >= revision, 120)
                return (await muxd.client.status()).views[0].failing

            await until(lambda: view.serving, 120)
            assert len(view.cache.store) == 2 * MANY
            assert not await failing_after(cluster.apply("configmaps", "d", data={"labels": "k=1"}))
            assert await failing_after(cluster.apply("secrets", "shared", state="fail")) == MANY
            assert await failing_after(cluster.apply("secrets", "shared", state="collide")) == MANY
            assert len(view.cache.store) == 2
            assert not await failing_after(cluster.apply("secrets", "shared", state="last"))

    assert counted.longest_step[0] <= 2 * SLICE, counted.longest_step
    assert counted.longest_turn <= 5 * SLICE
    assert counted.lines > 200 * SLICE
