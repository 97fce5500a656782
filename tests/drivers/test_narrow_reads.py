"""A fresh read costs by what it matches, in one round of requests, however large its namespace."""

import asyncio
import itertools

import pytest

from muxd.aio.tasks import now
from muxd.api.events import EventType
from muxd.api.request import Filter, Fresh, Order, Selection
from muxd.api.resource import Part
from muxd.api.selectors import LabelSelector
from muxd.core.budget import Durations
from muxd.core.lane import Lane
from muxd.core.listed import Identities
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.server import ApiServer

ONE_TRIP = 0.125  # The modelled server's slowest.
DB = Selection("secrets", ("a",), "tier=db")


def crowded(objects=600):
    api = ApiServer(page=10_000)
    for resource in ("pods", "secrets"):
        api.cluster.put(resource, *(f"a/{i}" for i in range(objects)), tier="web")
    api.cluster.put("secrets", "a/db", tier="db")
    return api


async def fresh(muxd, selection=DB):
    current = muxd.cluster.put("leases", "a/x")
    page = await muxd.hub.list([selection], Order.DEFAULT, Fresh(), caller=CALLER)
    assert page.revision >= current
    state = muxd.cluster.state(selection.resource, page.revision)
    assert all(state[found.record.key].body == found.record.body for found in page.objects)
    return [found.record.name for found in page.objects]


def requests(muxd, since):
    return [r[1:] for r in muxd.link.requests if r.time >= since]


@virtual
async def test_by_label_and_by_name_neither_waits_for_a_subscribers_lists():
    async with Rig(crowded(2000)) as muxd:
        build = await muxd.subscribe("pods", "secrets")
        for i in range(12):
            muxd.cluster.put("leases", "a/x")
            muxd.cluster.put("pods", f"a/{i}")
            began, named = now(), Selection("pods", ("a",), fields=f"metadata.name={i}")
            assert await asyncio.gather(fresh(muxd, named), fresh(muxd)) == [[str(i)], ["db"]]
            assert now() - began < ONE_TRIP
        assert muxd.cluster.reached["list by labels"] == 12
        assert not build.resets


@virtual
async def test_equal_reads_share_a_request_and_others_go_side_by_side():
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        began, others = now(), [Selection("secrets", ("a",), f"tier=t{i}") for i in range(10)]
        found = await asyncio.gather(*(fresh(muxd, s) for s in [DB] * 5 + others))
        assert found == [["db"]] * 5 + [[]] * 10
        # The first of the equal ones may have left before the rest arrive, who share the next.
        assert len(requests(muxd, began)) == muxd.cluster.reached["list by labels"] <= 12
        assert now() - began < 2 * ONE_TRIP


@pytest.mark.parametrize(
    ("key", "tier", "names"),
    [("a/1", "db", ["1", "db"]), ("a/db", "web", []), ("a/db", "db", ["db"])],
    ids=["enters", "leaves", "changes"],
)
@virtual
async def test_it_waits_for_a_change_that_it_selects_and_lists_nothing_more(key, tier, names):
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        muxd.link.lagging["secrets"] = (began := now()) + 0.7
        muxd.cluster.put("secrets", key, tier=tier)
        first = muxd.tasks.spawn(fresh(muxd), "a read")
        await asyncio.sleep(0.2)
        assert await fresh(muxd) == await first == names
        assert len(requests(muxd, began)) == muxd.cluster.reached["list by labels"] == 2


@virtual
async def test_it_waits_for_no_other_change_and_proves_nothing_to_subscribers():
    async with Rig(crowded()) as muxd:
        merged = await muxd.subscribe("pods", DB)
        muxd.link.lagging["secrets"] = (began := now()) + 2
        muxd.cluster.put("secrets", "a/1", tier="db")
        muxd.cluster.put("secrets", "a/1", tier="web")
        muxd.cluster.put("pods", "a/x")
        assert await fresh(muxd) == ["db"]
        assert now() - began < ONE_TRIP
        await asyncio.sleep(5)
        assert merged.events[-4:] == ["SYNCED", "ADDED a/1", "DELETED a/1", "ADDED a/x"]


@virtual
async def test_a_confirmation_lasts_until_an_event_alters_it():
    async with Rig(crowded(3)) as muxd:
        await muxd.subscribe("secrets")
        muxd.link.lagging["secrets"] = now() + 100
        for key, tier in (("a/1", "web"), ("a/2", "db"), ("a/2", "web")):
            muxd.cluster.put("secrets", key, tier=tier)
        source, part = muxd.source("secrets"), Part("a", "", LabelSelector.parse("tier=db"))
        db, at = source.cache.store.get("a/db"), muxd.cluster.put("leases", "a/x")
        assert source.compare(Identities({db.key: (db.uid, db.revision)}, at, part))
        assert not source.is_readable(at, part.unlabelled)
        for write, still in zip(muxd.cluster.writes("secrets")[-3:], (True, False), strict=False):
            source.apply(EventType.MODIFIED, write.record, write.revision)
            assert source.is_readable(at, part) is still


@pytest.mark.parametrize("why", ["many match", "ledger", "stream"])
@virtual
async def test_labels_are_not_listed_where_that_is_no_better(why):
    settings = {"ledger": {"ledger": "sound"}, "stream": {"proofs": "stream"}}.get(why, {})
    async with Rig(crowded(), **settings) as muxd:
        await muxd.subscribe("secrets")
        assert await fresh(muxd, Selection("secrets", ("a",), "tier=web") if not settings else DB)
        assert not muxd.cluster.reached["list by labels"]


@virtual
async def test_reads_by_label_are_within_the_rate():
    async def read(tier):
        while True:
            await fresh(muxd, Selection("secrets", ("a",), f"tier={tier}"))

    async with Rig(crowded(300), proof_rate=10) as muxd:
        await muxd.subscribe("secrets")
        began = now()
        for tier in "xyz":
            muxd.tasks.spawn(read(tier), "reader")
        await asyncio.sleep(5)
        assert 45 <= len(requests(muxd, began)) <= 54


@virtual
async def test_reads_of_more_names_than_are_remembered_stay_narrow(monkeypatch):
    monkeypatch.setattr("muxd.core.progress._MAX_PARTS", 3)
    async with Rig(crowded()) as muxd:
        await muxd.subscribe("secrets")
        began = now()
        for i in range(6):
            await fresh(muxd, Selection("secrets", ("a",), fields=f"metadata.name={i}"))
        assert len(requests(muxd, began)) == muxd.cluster.reached["proof of one name"] == 6


@virtual
async def test_a_read_by_label_looks_only_at_what_matches():
    async with Rig(crowded(2000)) as muxd:
        await muxd.subscribe("secrets")
        source = muxd.source("secrets")
        lane = Lane(source, Filter("secrets", "a", LabelSelector.parse("tier=db")))
        first, later = (len([*lane.select(source.cache.at(source.log.newest))]) for _ in range(2))
        assert (first > 30, later, lane.extent[0]) == (True, 2, 1)


@virtual
async def test_progress_of_a_large_namespace_is_one_round_and_keeps_the_pace():
    async def progress():
        current = muxd.cluster.put("leases", "a/x")
        selections = [Selection(resource, ("a",)) for resource in ("pods", "secrets")]
        proved = await muxd.hub.progress(selections, 0, caller=CALLER, changed_since=current - 1)
        assert proved == (current, 0)

    async with Rig(crowded(2000)) as muxd:
        await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(3)
        began = now()
        await progress()
        assert now() - began < ONE_TRIP
        assert [request[:2] for request in requests(muxd, began)] == [
            ("proof", "pods"),
            ("proof", "secrets"),
        ]
        for _ in range(4):
            await progress()
        lists = [r for r in muxd.link.requests if r.time >= began and r[1:3] == ("proof", "pods")]
        assert min(b.time - a.time for a, b in itertools.pairwise(lists)) > 0.51


@pytest.mark.parametrize(("seconds", "believed"), [(0.12, 0), (2, 2)])
def test_a_list_that_only_waited_for_the_servers_tick_is_soon_forgotten(seconds, believed):
    durations = Durations()
    durations.add(seconds, 0)
    assert (durations.usual(1), durations.usual(10)) == (seconds, believed)
