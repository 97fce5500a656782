"""What a read that spans slices must not do: keep changes alive, or time out for its turns."""

import asyncio
import gc

from muxd.aio.slices import Share
from muxd.api.request import AtLeast, Fresh, Order, Selection
from muxd.core.moment import Moment
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.world import finely

PODS = [Selection("pods")]


def moments():
    return sum(type(it) is Moment for it in gc.get_objects())


@virtual
async def test_a_snapshot_that_is_given_up_is_freed_without_the_collector():
    async with Rig() as muxd:
        for i in range(10):
            muxd.cluster.put("pods", f"a/{i}")
        await muxd.subscribe("pods", Selection("secrets"))
        gc.collect()
        gc.disable()
        try:
            with finely(True):
                subscription = await muxd.hub.watch(PODS, Order.DEFAULT, AtLeast(), caller=CALLER)
                assert (subscription.poll().events, moments()) == ([], 1)
            subscription.close()
            assert not moments()
        finally:
            gc.enable()


@virtual
async def test_waiting_for_turns_is_not_taken_for_a_missing_proof(monkeypatch):
    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        await muxd.subscribe("pods")
        monkeypatch.setattr(Share, "pause", lambda *_, **__: asyncio.sleep(30))
        page = await muxd.hub.list(PODS, Order.DEFAULT, Fresh(), caller=CALLER)
        assert [found.record.key for found in page.objects] == ["a/x"]
