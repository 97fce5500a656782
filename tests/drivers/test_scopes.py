"""A need costs by its scope, and a wide subscriber delays only itself."""

import asyncio
import contextlib

import pytest

from muxd.aio.tasks import now
from muxd.api.request import Fresh, Order, Selection
from muxd.config import SourceConfig
from muxd.core.budget import Costs
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.server import ApiServer

NAMESPACES = tuple(f"n{i}" for i in range(40))
NARROWED = (SourceConfig(resource="secrets", namespaces=NAMESPACES),)


def crowded(objects=300):
    api = ApiServer(page=500)
    api.cluster.put("secrets", *(f"big/{i}" for i in range(objects)))
    api.cluster.put("secrets", "small/x")
    return api


def listed(muxd, since):
    return [r.namespace for r in muxd.link.requests if r.kind == "proof" and r.time > since]


@virtual
async def test_a_fresh_read_of_a_small_namespace_is_one_list_of_it():
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        for _ in range(5):
            current, began = muxd.cluster.put("leases", "a/x"), now()
            selections = [Selection("secrets", ("small",))]
            page = await muxd.hub.list(selections, Order.DEFAULT, Fresh(), caller=CALLER)
            assert (page.revision, len(page.objects)) == (current, 1)
            made = [r[1:] for r in muxd.link.requests if r.time >= began]
            assert made == [("proof", "secrets", "small")]


@virtual
async def test_a_list_that_outruns_a_write_serves_once_the_event_comes():
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        muxd.link.lagging["secrets"] = now() + 0.4
        muxd.cluster.put("secrets", "small/y")
        current, selections = muxd.cluster.put("leases", "a/x"), [Selection("secrets", ("small",))]
        page = await muxd.hub.list(selections, Order.DEFAULT, Fresh(), caller=CALLER)
        assert (page.revision, len(page.objects), listed(muxd, 0)) == (current, 2, ["small"])


@virtual
async def test_a_fresh_get_lists_only_its_names():
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        current, named = muxd.cluster.put("leases", "a/x"), ["1", "absent"]
        page = await muxd.hub.get([("secrets", "big", n) for n in named], Fresh(), caller=CALLER)
        assert (page.revision, [bool(o.record) for o in page.objects]) == (current, [True, False])
        assert muxd.cluster.reached["proof of one name"] == len(listed(muxd, 0)) == 2


@virtual
async def test_a_namespace_is_proved_at_its_own_pace_beside_a_subscriber_of_the_whole():
    async with Rig(crowded(), costs=Costs(per_object=0.01)) as muxd:
        whole = await muxd.subscribe("pods", "secrets")
        small = await muxd.subscribe("pods", Selection("secrets", ("small",)))
        await asyncio.sleep(5)
        began = now()
        assert max([await muxd.hold(small) for _ in range(5)]) < 0.3
        assert await muxd.hold(whole, key="a/y") > 0.5
        assert set(listed(muxd, began)) == {"small"}


@virtual
async def test_a_list_of_one_namespace_proves_nothing_of_another():
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("pods", Selection("secrets", ("small",)))
        other = await muxd.subscribe("pods", Selection("secrets", ("other",)))
        muxd.link.lagging["secrets"] = now() + 2
        muxd.cluster.put("secrets", "other/x")
        assert await muxd.hold(other) > 1.9
        assert other.events[1:] == ["ADDED other/x", "ADDED a/x"]


@virtual
async def test_many_narrowed_sources_share_one_list_and_need_no_comparing():
    async with Rig(sources=NARROWED) as muxd:
        wide = await muxd.subscribe("pods", Selection("secrets", NAMESPACES))
        await asyncio.sleep(2)
        began = now()
        assert await muxd.hold(wide) < 0.3
        assert listed(muxd, began) == [""]


@pytest.mark.parametrize("obstacle", ["size", "rights"])
@virtual
async def test_where_they_cannot_the_wide_subscriber_delays_only_itself(obstacle):
    api = crowded(3000) if obstacle == "size" else ApiServer(confined=("secrets",))
    async with Rig(api, sources=NARROWED, proof_rate=20) as muxd:
        wide = await muxd.subscribe("pods", Selection("secrets", NAMESPACES))
        pair = await muxd.subscribe("pods", Selection("secrets", NAMESPACES[-1:]))
        await asyncio.sleep(20)
        await muxd.hold(wide)
        began = now()
        assert max([await muxd.hold(pair) for _ in range(10)]) < 0.4
        assert await muxd.hold(wide, key="a/y") > 1
        assert "" not in listed(muxd, began)
        assert len(listed(muxd, began)) <= 20 * (now() - began + 0.25) + 1


@virtual
async def test_fresh_reads_and_later_pages_are_within_the_rate():
    async def read(muxd, namespace):
        while True:
            muxd.cluster.put("leases", "a/x")
            selections = [Selection("secrets", (namespace,))]
            await muxd.hub.list(selections, Order.DEFAULT, Fresh(), caller=CALLER)

    api = crowded(60)
    api.page = 10
    async with Rig(api, proof_rate=10) as muxd:
        await muxd.subscribe("secrets")
        began = now()
        for namespace in ("big", "small", "other"):
            muxd.tasks.spawn(read(muxd, namespace), "reader")
        await asyncio.sleep(10)
        assert 90 <= len([r for r in muxd.link.requests if r.time > began]) <= 104


@virtual
async def test_reads_that_are_given_up_leave_nothing_in_the_queue():
    async with Rig(crowded(60)) as muxd:
        await muxd.subscribe("secrets")
        for i in range(500):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.001):
                    await muxd.hub.get([("secrets", "big", f"n{i}")], Fresh(), caller=CALLER)
        stopped = now()
        await asyncio.sleep(10)
        assert listed(muxd, stopped) == []
