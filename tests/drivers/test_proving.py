"""What proofs cost upstream."""

import asyncio

from muxd.aio.tasks import now
from muxd.api.request import Selection
from muxd.core.budget import Costs
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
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


@virtual
async def test_a_bookmark_on_its_way_also_serves_a_later_event():
    async with Rig(proofs="stream") as muxd:
        both = await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(5)
        first = asyncio.ensure_future(muxd.hold(both, key="a/first"))
        await asyncio.sleep(0.4)
        began = now()
        assert await muxd.hold(both, key="a/second") < 1 < await first
        assert muxd.times("revision", began)  # Which brings a real server's cache up to date.
