"""What proofs and backfills cost upstream."""

import asyncio
from itertools import pairwise

from muxd.aio.tasks import now
from muxd.api.request import Selection
from muxd.core.budget import Costs
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.history import Cluster
from tests.simulation.server import ApiServer


async def write(muxd, seconds):
    """Each of these events needs a proof, since something unwatched comes before it."""
    for _ in range(seconds * 100):
        muxd.cluster.put("leases", "a/x")
        muxd.cluster.put("pods", "a/x")
        await asyncio.sleep(0.01)
    await asyncio.sleep(3)


@virtual
async def test_one_proof_serves_all_who_wait_and_comes_ten_times_a_second_at_most():
    async with Rig() as muxd:
        subscribers = [await muxd.subscribe("pods", "secrets") for _ in range(5)]
        began = now()
        await write(muxd, 3)
        assert {len(subscriber.events) for subscriber in subscribers} == {301}
        assert 20 <= len(muxd.times("proof", began)) <= 32


@virtual
async def test_proofs_stay_within_their_rate():
    async with Rig(proof_rate=1) as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(5)
        began = now()
        await write(muxd, 5)
        assert len(subscriber.events) == 501
        assert 5 <= len(muxd.times("proof", began)) <= 8


@virtual
async def test_nothing_is_proved_for_a_subscriber_of_one_resource():
    async with Rig() as muxd:
        subscriber = await muxd.subscribe("pods")
        await write(muxd, 1)
        assert (len(subscriber.events), muxd.times("proof")) == (101, [])


async def cursor_before_a_write(api):
    async with Rig(api) as first:
        cursor = (await first.subscribe("pods")).cursor
    api.cluster.put("pods", "a/x")
    api.cluster.put("leases", "a/x")
    return cursor


@virtual
async def test_one_backfill_serves_everyone_who_resumes():
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        resumed = await asyncio.gather(*(muxd.subscribe("pods", cursor=cursor) for _ in range(20)))
        await asyncio.sleep(2)
        assert {tuple(subscriber.events) for subscriber in resumed} == {("ADDED a/x",)}
        assert len(muxd.times("exact list")) == 1


@virtual
async def test_a_backfill_that_hangs_ends_in_a_reset_after_eight_seconds():
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        muxd.link.slow["pods"] = now() + 50
        resumed = await muxd.subscribe("pods", cursor=cursor)
        await asyncio.sleep(6)
        assert resumed.resets == []
        await asyncio.sleep(2)
        assert resumed.resets == ["expired"]


@virtual
async def test_resuming_from_ever_older_revisions_is_paced():
    api, cursors = ApiServer(), []
    for _ in range(6):
        cursors.append(await cursor_before_a_write(api))
    for i in range(3):
        api.cluster.put("pods", f"b/{i}")
    async with Rig(api, costs=Costs(per_object=1)) as muxd:
        for cursor in reversed(cursors):
            resumed = await muxd.subscribe("pods", cursor=cursor)
            while "ADDED b/2" not in resumed.events:
                await asyncio.sleep(0.1)
        lists = muxd.times("exact list")
        assert len(lists) == 6
        assert min(b - a for a, b in pairwise(lists)) > 3.9


@virtual
async def test_a_backfills_copy_counts_towards_the_memory_limit():
    api = ApiServer(Cluster(padding=1000))
    api.cluster.put("pods", "a/x", "a/y")
    cursor = await cursor_before_a_write(api)
    async with Rig(api, max_store_bytes=3000) as muxd:
        assert (await muxd.subscribe("pods", cursor=cursor)).resets == ["expired"]


@virtual
async def test_progress_keeps_a_watch_of_one_resource_out_of_the_blind_spot():
    async with Rig() as muxd:
        alone, pair = await muxd.subscribe("secrets"), await muxd.subscribe("pods", "secrets")
        muxd.flicker("secrets", 0.7)
        current = muxd.cluster.put("leases", "a/x")
        await muxd.hub.progress([Selection("secrets")], 0, caller=CALLER)
        await asyncio.sleep(3)
        assert (alone.events[1:], pair.resets) == (["ADDED a/brief", "DELETED a/brief"], ["late"])
        assert alone.subscription.position[1] == current


@virtual
async def test_but_takes_a_list_where_no_bookmark_comes():
    async with Rig(ApiServer(bookmarks=False)) as muxd:
        alone = await muxd.subscribe("secrets")
        for seconds in (3.5, 0.3):
            current = muxd.cluster.put("leases", "a/x")
            await muxd.hub.progress([Selection("secrets")], 0, caller=CALLER)
            await asyncio.sleep(seconds)
            assert alone.subscription.position[1] == current


@virtual
async def test_one_missed_bookmark_is_not_the_end_of_them():
    async with Rig(costs=Costs(per_object=2)) as muxd:
        muxd.cluster.put("secrets", "a/x")
        subscriber = await muxd.subscribe("pods", "secrets")
        muxd.api.bookmarks = False
        await muxd.hold(subscriber)
        muxd.api.bookmarks, began = True, now() + 3
        await asyncio.sleep(3)
        await muxd.hold(subscriber)
        assert muxd.kinds(began) == {"revision"}
