"""The earliest state that history has, and the last change."""

import asyncio

import pytest

from muxd.aio.tasks import now
from muxd.api.errors import NotReached
from muxd.api.events import Reason
from muxd.api.request import Earliest, Filter, Order, Selection
from muxd.api.work import finish
from muxd.core.lane import Lane
from muxd.core.past import last_change
from tests.drivers.rig import Rig
from tests.drivers.test_bridging import IN_A, IN_B, WEB, restart
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual


async def earliest(muxd, revision, *selections):
    page = await muxd.hub.list(selections, Order.DEFAULT, Earliest(revision), caller=CALLER)
    return page.revision, [found.record.key for found in page.objects]


async def changed(muxd, since, *selections):
    current = muxd.cluster.put("leases", "a/x")
    proved = await muxd.hub.progress(selections, 0, caller=CALLER, changed_since=since)
    assert proved.revision == current
    return "in doubt" if proved.changed == current else proved.changed


@virtual
async def test_within_history_both_are_exact():
    async with Rig() as muxd:
        put = muxd.cluster.put
        await muxd.subscribe("pods", "secrets")
        entered, secret = put("pods", "a/x", tier="web"), put("secrets", "a/x")
        left, other = put("pods", "a/x", tier="db"), put("pods", "b/x")
        assert await changed(muxd, entered, WEB) == left
        assert await changed(muxd, left, WEB, IN_A) == 0
        assert await changed(muxd, 1, IN_A, IN_B) == other
        assert await changed(muxd, 1, Selection("secrets"), Selection("pods", ("c",))) == secret
        assert await earliest(muxd, secret, WEB) == (secret, ["a/x"])
        assert await earliest(muxd, left, WEB) == (left, [])
        with pytest.raises(NotReached):
            await earliest(muxd, 10**6, WEB)


@virtual
async def test_before_a_trimmed_history():
    async with Rig(history_bytes=3000) as muxd:
        await muxd.subscribe("pods")
        first = muxd.cluster.put("pods", "a/x")
        last = max(muxd.cluster.put("pods", f"b/{i}") for i in range(9))
        assert await changed(muxd, 1, IN_A) == "in doubt"
        assert await changed(muxd, 1, IN_A, IN_B) == last
        assert first < (start := muxd.source("pods").log.start) < last
        assert await changed(muxd, start, IN_A) == 0
        assert await earliest(muxd, first, IN_B) == (
            start,
            [*muxd.cluster.state("pods", start)][1:],
        )


@virtual
async def test_history_is_trimmed_while_a_read_waits():
    async with Rig(history_bytes=3000) as muxd:
        await muxd.subscribe("pods")
        muxd.link.lagging["pods"] = now() + 1
        first, *_ = [muxd.cluster.put("pods", f"a/{i}") for i in range(9)]
        revision, keys = await earliest(muxd, first, IN_A)
        assert first < revision == muxd.source("pods").log.start
        assert keys == [*muxd.cluster.state("pods", revision)]


@virtual
async def test_before_a_relist():
    async with Rig() as muxd:
        await muxd.subscribe("pods", "secrets")
        first, relisted = muxd.cluster.put("pods", "a/x"), muxd.cluster.put("pods", "b/x")
        muxd.link.end_watches("410", "pods")
        await asyncio.sleep(5)
        assert await changed(muxd, first, IN_B) == "in doubt"
        assert await earliest(muxd, first, IN_B, Selection("secrets")) == (relisted, ["b/x"])


@virtual
async def test_across_a_gap():
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        before, delete = muxd.cluster.put("pods", "b/x"), muxd.cluster.delete
        await asyncio.sleep(1)
        await restart(muxd, lambda: muxd.cluster.put("pods", "a/x"), lambda: delete("pods", "a/x"))
        inside, end = before + 1, muxd.api.cache_start
        assert await changed(muxd, inside, IN_A) == "in doubt"
        assert await changed(muxd, end, IN_A) == 0
        assert await earliest(muxd, before, IN_B) == (before, ["b/x"])
        assert await earliest(muxd, inside, IN_A) == (end, [])


@virtual
async def test_a_late_event_counts_once_it_has_come():
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        muxd.flicker("pods", 2)
        deleted = muxd.cluster.revision("pods")
        assert await changed(muxd, deleted - 1, IN_A) == 0
        await asyncio.sleep(3)
        assert await changed(muxd, deleted - 1, IN_A) == deleted
        assert await earliest(muxd, deleted - 1, IN_A) == (deleted - 1, ["a/brief"])


@virtual
async def test_the_search_is_sliced_and_outlives_the_log():
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        wanted, *_, proved = [muxd.cluster.put("pods", key) for key in ["a/x", *["b/x"] * 50]]
        await asyncio.sleep(1)
        source = muxd.source("pods")
        work = last_change([Lane(source, Filter("pods", "a"))], 1, proved)
        for _ in range(50):
            next(work)
            source.discard(Reason.RELISTED, "a test")
        assert finish(work) == wanted


@virtual
async def test_asking_what_changed_sets_off_no_proof_for_a_subscriber():
    async with Rig() as muxd:
        muxd.cluster.put("pods", *(f"b/{i}" for i in range(60)))
        muxd.cluster.put("secrets", *(f"b/{i}" for i in range(60)))
        await muxd.subscribe("pods", "secrets")
        await asyncio.sleep(2)
        began = now()
        assert (
            await changed(muxd, muxd.cluster.revision("pods"), IN_A, Selection("secrets", ("a",)))
            == 0
        )
        await asyncio.sleep(3)
        made = [r for r in muxd.link.requests if r.time >= began]
        assert [r[1:] for r in made] == [("proof", "pods", "a"), ("proof", "secrets", "a")]
        assert made[0].time == made[1].time
