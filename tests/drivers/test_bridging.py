"""The API server restarts, and its history begins later than muxd's watch had come."""

import asyncio
import contextlib
import itertools
import json

import pytest
from msgspec.structs import replace

from muxd.aio.tasks import now
from muxd.api.errors import OutOfRange
from muxd.api.request import Exactly, Order, Selection
from muxd.api.work import finish
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual

IN_A, IN_B = (Selection("pods", (namespace,)) for namespace in "ab")
WEB = Selection("pods", labels="tier=web")


async def restart(muxd, *meanwhile, after=lambda: None):
    """Other servers take some writes while muxd's is down, and more follow before it reconnects."""
    muxd.api.down_until = now() + 2
    muxd.link.end_watches("cut")
    await asyncio.sleep(1)
    for write in meanwhile:
        write()
    muxd.api.cache_start = muxd.cluster.put("leases", "a/x")
    after()
    await asyncio.sleep(10)


def changes(subscriber):
    events = subscriber.events[subscriber.events.index("SYNCED") + 1 :]
    return [event for event in events if not event.startswith("STATUS")]


@virtual
async def test_nobody_is_reset_if_nothing_changed_in_the_gap():
    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        subscribers = [await muxd.subscribe("pods"), await muxd.subscribe("pods", "secrets")]
        await restart(muxd, after=lambda: muxd.cluster.put("pods", "a/x"))
        assert [changes(s) for s in subscribers] == [["MODIFIED a/x"]] * 2
        assert muxd.status("pods").state == "live"
        assert not finish(muxd.hub.status()).resets


@pytest.mark.parametrize("write", ["create", "update", "delete", "recreate"])
@virtual
async def test_only_those_who_select_a_difference_are_reset(write):
    async with Rig() as muxd:
        cluster = muxd.cluster
        cluster.put("pods", "a/x", tier="db")
        cluster.put("pods", "b/x", tier="web")
        concerned = [await muxd.subscribe(IN_A), await muxd.subscribe("pods", "secrets")]
        spared = [await muxd.subscribe(IN_B), await muxd.subscribe(WEB, "secrets")]
        writes = {
            "create": [lambda: cluster.put("pods", "a/y")],
            "update": [lambda: cluster.put("pods", "a/x")],
            "delete": [lambda: cluster.delete("pods", "a/x")],
            "recreate": [lambda: cluster.delete("pods", "a/x"), lambda: cluster.put("pods", "a/x")],
        }
        await restart(muxd, *writes[write], after=lambda: cluster.put("pods", "b/x", tier="web"))
        assert [s.resets for s in concerned] == [["relisted"]] * 2
        assert [changes(s) for s in spared] == [["MODIFIED b/x"]] * 2
        added = [f"ADDED {key}" for key in sorted(cluster.state("pods")) if key.startswith("a/")]
        assert changes(concerned[0])[1:] == [*added, "SYNCED"]


@pytest.mark.parametrize(
    ("change", "resets"),
    [(lambda o: o | {"defaulted": 1}, ["relisted"]), (lambda o: dict(reversed(o.items())), [])],
    ids=["a new default", "another order of members"],
)
@virtual
async def test_bodies_are_compared(change, resets):
    def rewrite():
        write = muxd.cluster.writes("pods")[0]
        body = json.dumps(change(json.loads(write.record.body))).encode()
        muxd.cluster.writes("pods")[0] = write._replace(record=replace(write.record, body=body))
        muxd.cluster.put("leases", "a/x")

    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        concerned, spared = await muxd.subscribe(IN_A), await muxd.subscribe(IN_B)
        await restart(muxd, rewrite)
        assert (concerned.resets, spared.resets) == (resets, [])


@virtual
async def test_another_server_is_tried_before_any_list():
    def reach_another_server():
        muxd.api.cache_start = 0
        return contextlib.nullcontext(muxd.link)

    async with Rig() as muxd:
        subscriber = await muxd.subscribe("pods")
        muxd.link.lagging["pods"] = now() + 0.1
        muxd.api.cache_start = muxd.cluster.put("pods", "a/x")
        muxd.link.apart = reach_another_server
        muxd.link.end_watches("cut")
        await asyncio.sleep(5)
        assert changes(subscriber) == ["ADDED a/x"]
        assert not muxd.times("exact list")


@pytest.mark.parametrize("first", [0, 1])
@virtual
async def test_of_two_restarted_servers_the_one_with_more_history_is_followed(first):
    def next_server(*arguments, **options):
        muxd.api.cache_start = next(starts)
        return stream(*arguments, **options)

    async with Rig() as muxd:
        subscriber, put = await muxd.subscribe("pods"), muxd.cluster.put
        muxd.link.end_watches("cut")
        earlier, later = put("leases", "a/x"), put("pods", "a/x")
        starts = itertools.cycle([later, earlier, later][first:][:2])
        stream, muxd.link.stream = muxd.link.stream, next_server
        await asyncio.sleep(5)
        assert changes(subscriber) == ["ADDED a/x"]


@virtual
async def test_a_cursor_from_before_the_gap_goes_on_unless_it_selects_a_difference():
    async with Rig() as muxd:
        cursors = [(await muxd.subscribe(selection)).cursor for selection in (IN_A, IN_B)]
        muxd.cluster.put("pods", "b/x")
        await asyncio.sleep(1)
        await restart(muxd, lambda: muxd.cluster.put("pods", "a/x"))
        assert (await muxd.subscribe(IN_A, cursor=cursors[0])).resets == ["relisted"]
        assert (await muxd.subscribe(IN_B, cursor=cursors[1])).events == ["ADDED b/x"]


@virtual
async def test_a_cursor_from_inside_the_gap_is_checked_by_a_list():
    """Another replica saw an object come, and muxd never sees it go."""
    async with Rig() as muxd, Rig(muxd.api) as other:
        await muxd.subscribe("pods")
        theirs = [await other.subscribe(selection) for selection in (IN_A, IN_B)]
        muxd.link.lagging["pods"] = now() + 8
        muxd.cluster.put("pods", "a/brief")
        await asyncio.sleep(6.5)  # For both to get a bookmark.
        cursors = [subscriber.cursor for subscriber in theirs]
        await restart(muxd, lambda: muxd.cluster.delete("pods", "a/brief"))
        muxd.cluster.put("pods", "b/x")
        assert (await muxd.subscribe(IN_A, cursor=cursors[0])).resets == ["expired"]
        assert (await muxd.subscribe(IN_B, cursor=cursors[1])).events == ["ADDED b/x"]


@virtual
async def test_the_state_inside_a_gap_with_differences_is_not_served():
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        before = muxd.cluster.revision("pods")
        await restart(muxd, lambda: muxd.cluster.put("pods", "a/x"))

        async def at(revision):
            page = await muxd.hub.list([IN_A], Order.DEFAULT, Exactly(revision), caller=CALLER)
            return [found.record.key for found in page.objects]

        assert (await at(before), await at(before + 2)) == ([], ["a/x"])
        with pytest.raises(OutOfRange, match="gap"):
            await at(before + 1)


@pytest.mark.parametrize(
    ("proofs", "ledger", "resets"),
    [
        ("all", "", [[], []]),  # The exception in docs/guarantees.md.
        ("all", "sound", [["relisted"], []]),
        ("stream", "sound", [["relisted"], []]),
        ("stream", "", [["relisted"], ["relisted"]]),
        ("stream", "another etcd", [["relisted"], ["relisted"]]),
    ],
)
@virtual
async def test_only_the_ledger_sees_a_life_inside_the_gap(proofs, ledger, resets):
    async with Rig(ledger=ledger, proofs=proofs) as muxd:
        cluster = muxd.cluster
        cluster.put("pods", "b/x")
        subscribers = [await muxd.subscribe(IN_A), await muxd.subscribe(IN_B)]
        await restart(
            muxd, lambda: cluster.put("pods", "a/brief"), lambda: cluster.delete("pods", "a/brief")
        )
        assert [subscriber.resets for subscriber in subscribers] == resets
        assert await muxd.hold(subscribers[1], key="b/x") < 1
        assert (muxd.status("pods").proof == "ledger") == (ledger == "sound")


@virtual
async def test_a_history_that_keeps_moving_on_is_not_chased():
    async def slide():
        while True:
            muxd.api.cache_start = muxd.cluster.put("leases", "a/x")
            await asyncio.sleep(0.001)

    async with Rig() as muxd:
        subscriber = await muxd.subscribe("pods")
        sliding = muxd.tasks.spawn(slide(), "slide")
        muxd.link.end_watches("cut")
        await asyncio.sleep(5)
        sliding.cancel()
        assert len(muxd.times("exact list")) == 3
        assert subscriber.resets == ["relisted"]


@virtual
async def test_a_reader_that_slept_through_many_gaps_is_reset():
    async with Rig() as muxd:
        first = await muxd.subscribe(IN_B)
        cursor = first.cursor
        for _ in range(65):
            await restart(muxd)
        assert not first.resets
        assert (await muxd.subscribe(IN_B, cursor=cursor)).resets == ["relisted"]
