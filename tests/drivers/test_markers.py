"""When muxd writes to a marker, and when it does not."""

import asyncio

import pytest

from muxd.aio.tasks import now
from muxd.api.record import MARKER_ANNOTATION
from muxd.api.request import AtLeast, Selection
from muxd.config import SourceConfig
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.history import CUSTOM, EVENTS
from tests.simulation.server import ApiServer


def marked(*resources):
    api = ApiServer()
    for resource in resources:
        api.cluster.put(resource, "a/marker")
    return api, tuple(SourceConfig(resource=r, marker="a/marker") for r in resources)


@pytest.mark.parametrize("proofs", ["all", "stream"])
@virtual
async def test_it_proves_exactly_and_is_not_written_while_idle(proofs):
    api, sources = marked("secrets")
    async with Rig(api, sources=sources, proofs=proofs) as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(3)
        muxd.flicker("secrets", 2)
        await muxd.hold(subscriber)
        life = [event for event in subscriber.events if "marker" not in event][1:]
        assert life == ["ADDED a/brief", "DELETED a/brief", "ADDED a/x"]
        assert max([await muxd.hold(subscriber) for _ in range(10)]) < 0.3
        idle = now()
        for _ in range(100):
            muxd.cluster.put("leases", "a/x")
            await asyncio.sleep(0.5)
        assert (muxd.times("marker", idle), muxd.status("secrets").proof) == ([], "marker")


@virtual
async def test_markers_do_not_set_each_other_off_even_from_replicas_that_know_one_each():
    async def foreign():
        while True:
            api.cluster.put("leases", "a/x")
            await asyncio.sleep(0.002)

    api, sources = marked("pods", "secrets")
    async with Rig(api, sources=sources[:1]) as a, Rig(api, sources=sources[1:]) as b:
        subscribers = [await muxd.subscribe("pods", "secrets", "events") for muxd in (a, b)]
        a.tasks.spawn(foreign(), "foreign")
        await a.hold(subscribers[0], "events")
        await asyncio.sleep(1)
        rested, writes = now(), len(a.times("marker") + b.times("marker"))
        await asyncio.sleep(5)
        assert (a.times("marker", rested), b.times("marker", rested)) == ([], [])
        assert writes >= 2
        assert [subscriber.subscription.lag for subscriber in subscribers] == [0, 0]


@virtual
async def test_replicas_that_hold_one_event_make_one_change():
    api, sources = marked("secrets")
    async with Rig(api, sources=sources) as a, Rig(api, sources=sources) as b:
        subscribers = [await muxd.subscribe("pods", "secrets") for muxd in (a, b)]
        await asyncio.sleep(3)
        before = len(api.cluster.writes("secrets"))
        await a.hold(subscribers[0])
        await asyncio.sleep(3)
        assert "ADDED a/x" in subscribers[1].events
        assert len(api.cluster.writes("secrets")) == before + 1


@pytest.mark.parametrize(("fault", "named"), [("missing", "is missing"), ("forbidden", "refused")])
@virtual
async def test_other_proofs_take_over_from_one_in_trouble_until_it_is_mended(fault, named, caplog):
    api, sources = marked("secrets")
    async with Rig(api, sources=sources) as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        api.patches = fault != "forbidden"
        if fault == "missing":
            api.cluster.delete("secrets", "a/marker")
        assert max([await muxd.hold(subscriber) for _ in range(20)]) < 0.4
        status = muxd.status("secrets")
        assert (status.proof, caplog.text.count(named)) == ("list", 1)
        assert named in status.troubles[0]

        api.patches = True
        api.cluster.put("secrets", "a/marker")
        await asyncio.sleep(15)
        await muxd.hold(subscriber)
        await asyncio.sleep(1)
        assert (muxd.status("secrets").proof, muxd.status("secrets").troubles) == ("marker", [])


@pytest.mark.parametrize("bookmarks", [True, False])
@virtual
async def test_a_source_without_bookmarks_writes_once_more_for_anothers_marker(bookmarks):
    async def foreign():
        while True:
            api.cluster.put("leases", "a/x")
            await asyncio.sleep(0.01)

    api, sources = marked("events", "secrets")
    api.bookmarks = bookmarks
    async with Rig(api, sources=sources, proofs="stream") as muxd:
        subscriber = await muxd.subscribe("events", "pods", "secrets")
        muxd.tasks.spawn(foreign(), "foreign")
        await asyncio.sleep(5)
        muxd.cluster.put("pods", "a/x")
        await asyncio.sleep(0.3)
        muxd.cluster.annotate("secrets", "a/marker", {MARKER_ANNOTATION: "another replica's"})
        await asyncio.sleep(15)
        rested = now()
        await asyncio.sleep(15)
        assert muxd.times("marker", rested) == []
        assert (subscriber.subscription.lag == 0) == bookmarks


@pytest.mark.parametrize("resource", [EVENTS, CUSTOM])
@virtual
async def test_its_own_event_in_a_revision_that_may_be_shared_asks_for_no_more(resource):
    api, sources = marked(resource)
    api.shows_definitions = False
    async with Rig(api, sources=sources) as muxd:
        subscriber = await muxd.subscribe(resource)
        await asyncio.sleep(3)
        muxd.cluster.put("leases", "a/x")
        began = now()
        await muxd.hub.progress([Selection(resource)], 0, caller=CALLER)
        for _ in range(5):
            async with muxd.hub.read(Selection(resource), "list", caller=CALLER) as read:
                await read.revision(AtLeast())
            await asyncio.sleep(1)
        assert len(muxd.times("marker", began)) == 1
        assert not subscriber.subscription.owes_bookmark


@virtual
async def test_not_even_a_markers_own_event_is_released_by_a_list():
    api, sources = marked("pods", "secrets")
    async with Rig(api, sources=sources) as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(3)
        muxd.flicker("pods", 2)
        muxd.cluster.annotate("secrets", "a/marker", {MARKER_ANNOTATION: "another replica's"})
        await asyncio.sleep(5)
        assert subscriber.events[-3:] == ["ADDED a/brief", "DELETED a/brief", "MODIFIED a/marker"]
