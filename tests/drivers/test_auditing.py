"""When muxd checks that the cluster is still the one that it knew, and how often."""

import asyncio

import pytest

from muxd.aio.tasks import now
from tests.drivers.rig import Rig
from tests.simulation.clock import virtual
from tests.simulation.history import AGGREGATED
from tests.simulation.server import ApiServer


def restore(muxd, back, writes=20):
    """Revisions are used again, and the cluster soon passes the old ones."""
    muxd.cluster.restore(back, bump=False)
    for _ in range(writes):
        muxd.cluster.put("leases", "a/x")


@virtual
async def test_a_flapping_watch_is_not_audited_every_time():
    async with Rig() as muxd:
        subscriber = await muxd.subscribe("pods")
        for _ in range(40):
            muxd.cluster.put("pods", "a/x")
            await asyncio.sleep(0.4)
            muxd.link.end_watches("cut")
            await asyncio.sleep(0.1)
        assert 3 <= len(muxd.times("exact proof")) <= 5
        assert subscriber.resets == []


@pytest.mark.parametrize("ending", ["cut", "close"])
@pytest.mark.parametrize("resource", ["pods", "events"])
@virtual
async def test_a_restore_that_loses_only_the_last_event(resource, ending):
    async with Rig() as muxd:
        subscriber = await muxd.subscribe(resource)
        muxd.cluster.put(resource, "a/lost")
        await asyncio.sleep(1)
        restore(muxd, 1)
        muxd.link.end_watches(ending)
        await asyncio.sleep(1)
        assert (subscriber.resets, subscriber.events[-2][:5]) == (["diverged"], "RESET")


@virtual
async def test_a_restore_whose_position_is_compacted_before_the_audit():
    async with Rig() as muxd:
        subscriber = await muxd.subscribe("pods")
        muxd.link.end_watches("cut")  # So that the next audit must wait.
        muxd.cluster.put("pods", "a/lost")
        await asyncio.sleep(1)
        restore(muxd, 1)
        muxd.link.end_watches("cut")
        await asyncio.sleep(1)
        muxd.cluster.compact("pods", muxd.cluster.revision("pods"))
        await asyncio.sleep(70)
        assert subscriber.resets == ["diverged"]


@virtual
async def test_a_dead_watch_that_is_replaced_for_a_bookmark_is_audited():
    async with Rig(proofs="stream") as muxd:
        muxd.cluster.put("secrets", "a/lost")
        subscriber = await muxd.subscribe("pods", "secrets")
        muxd.link.end_watches("silence", "secrets")
        restore(muxd, 1)
        muxd.cluster.put("pods", "a/x")
        muxd.link.end_watches("cut", "pods")
        await asyncio.sleep(5)
        assert subscriber.resets == ["diverged"]


@virtual
async def test_a_watch_that_breaks_inside_a_revision_is_not_taken_for_a_restore():
    async with Rig() as muxd:
        muxd.cluster.put("events", "a/x", "a/y")
        subscriber = await muxd.subscribe("events")
        source, writes = muxd.source("events"), muxd.cluster.writes("events")
        muxd.link.lagging["events"] = now() + 3
        muxd.cluster.delete("events", "a/x", "a/y")
        source.follow([(writes[-2].kind, writes[-2].record)])
        muxd.link.end_watches("cut")
        await asyncio.sleep(20)
        assert len(muxd.times("exact proof")) == 2
        assert subscriber.events[-3:] == ["SYNCED", "DELETED a/x", "DELETED a/y"]


@virtual
async def test_a_uid_that_a_starting_server_refused_is_asked_for_again():
    api = ApiServer(shows_uid=False)
    async with Rig(api) as muxd:
        await muxd.session.identify()
        api.shows_uid = True
        muxd.cluster.put(AGGREGATED, "a/old")
        subscriber = await muxd.subscribe(AGGREGATED)
        muxd.cluster.replace()
        muxd.link.end_watches("close")
        await asyncio.sleep(10)
        assert subscriber.resets == ["cluster"]


@virtual
async def test_a_uid_that_muxd_may_not_read_is_not_asked_for_with_every_watch():
    async with Rig(ApiServer(shows_uid=False)) as muxd:
        await muxd.subscribe("pods")
        await asyncio.sleep(3600)
        assert len(muxd.times("kube-system")) == 2


@virtual
async def test_a_restore_leaves_a_source_that_holds_nothing_to_its_own_trouble():
    async with Rig(max_stale=5) as muxd:
        refused, restored = await muxd.subscribe("pods"), await muxd.subscribe("secrets")
        muxd.refuse("pods", 403, 1000)
        muxd.cluster.put("secrets", "a/lost")
        await asyncio.sleep(30)
        told = list(refused.events)
        restore(muxd, 1)
        muxd.link.end_watches("cut")
        await asyncio.sleep(30)
        assert (restored.resets, refused.events) == (["diverged"], told)
