"""What proofs and backfills cost upstream."""

import asyncio

from muxd.aio.tasks import now
from tests.drivers.rig import Rig
from tests.simulation.clock import virtual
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
