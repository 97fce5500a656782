"""Holding, proving and releasing, on the simulator."""

import pytest

from muxd.api.work import finish
from muxd.sim import ResourceType
from muxd_client import EventType, FailedPreconditionError, Order, Selection
from tests.harness.wait import until


def reads(sim, resource):
    return [r for r in sim.requests if r.resource == resource and r.verb == "list"]


def behind_an_unwatched_write(sim, name="x"):
    """A write that only an active proof can release: the revision before it is nobody's."""
    sim.cluster.apply("services", "unwatched")
    return sim.cluster.apply("configmaps", name)


async def test_a_later_write_waits_for_an_earlier_one_in_transit(sim, muxd):
    merged = await muxd.subscribe("configmaps", "secrets").synced()
    alone = await muxd.subscribe("configmaps").synced()
    sim.faults.hold("secrets")
    first = sim.cluster.apply("secrets", "s")
    second = sim.cluster.apply("configmaps", "c")

    status = await merged.told("stalled", "has not delivered")
    assert status.resource == "secrets"
    assert not merged.of(EventType.ADDED, EventType.BOOKMARK)
    assert alone.changes == [("ADDED", "c", second)]
    assert not alone.of(EventType.STATUS)
    assert (await muxd.source("secrets")).state == "stalled"
    assert [s.held_by for s in (await muxd.client.status()).subscriptions] == [("secrets",), ()]

    sim.faults.release("secrets")
    await merged.reached(second)
    await merged.told("live")
    assert merged.changes == [("ADDED", "s", first), ("ADDED", "c", second)]


async def test_a_list_releases_events_beside_a_source_without_bookmarks(sim, muxd):
    sim.faults.bookmarks(enabled=False)
    sim.cluster.apply("secrets", "quiet")
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    await subscriber.reached(behind_an_unwatched_write(sim))
    assert "PartialObjectMetadataList" in reads(sim, "secrets")[-1].accept
    assert (await muxd.source("secrets")).proofs["list"] >= 1


async def test_consecutive_revisions_prove_each_other_without_a_request(sim, muxd):
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    sim.requests.clear()
    for i in range(20):
        await subscriber.reached(sim.cluster.apply("configmaps", f"c{i}"))
    assert not [request for request in sim.requests if request.resource]


async def test_stream_proofs_solicit_a_bookmark_and_never_list(sim, start):
    muxd = await start(proofs="stream")
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    await subscriber.reached(behind_an_unwatched_write(sim))
    assert set((await muxd.source("secrets")).proofs) == {"revision", "bookmark"}
    assert any(r.query.get("timeoutSeconds") == "3" for r in sim.requests)


async def test_stream_proofs_say_that_a_source_without_bookmarks_cannot_be_ordered(sim, start):
    sim.faults.bookmarks("secrets", enabled=False)
    muxd = await start(proofs="stream")
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    behind_an_unwatched_write(sim)
    assert (await subscriber.told("stalled", "sends no bookmarks")).resource == "secrets"
    assert not subscriber.changes


async def test_a_snapshot_relists_a_source_that_cannot_prove_enough(sim, start):
    sim.faults.bookmarks(enabled=False)
    muxd = await start(proofs="stream")
    await muxd.subscribe("secrets").synced()
    revision = behind_an_unwatched_write(sim)
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    assert subscriber.of(EventType.SYNCED)[0].revision == revision
    assert subscriber.names == {"x"}


async def test_a_large_source_is_proved_by_bookmark(sim, muxd):
    for i in range(5001):
        sim.cluster.apply("secrets", f"s{i}")
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    await subscriber.reached(behind_an_unwatched_write(sim))
    assert "list" not in (await muxd.source("secrets")).proofs


async def test_waiting_subscribers_share_paced_lists(sim, muxd):
    subscribers = [
        await muxd.subscribe(Selection("configmaps", label_selector=f"!k{i}"), "secrets").synced()
        for i in range(20)
    ]
    sim.requests.clear()
    revision = behind_an_unwatched_write(sim)
    for subscriber in subscribers:
        await subscriber.reached(revision)
    assert len(reads(sim, "secrets")) == 1


async def test_a_bookmark_never_passes_an_event_in_transit(sim, start):
    muxd = await start(bookmark_interval=0.02)
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    sim.faults.hold("secrets")
    in_transit = sim.cluster.apply("secrets", "s")
    last = behind_an_unwatched_write(sim)
    await subscriber.told("stalled")
    stale = {"kind": "Secret", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}}
    sim.faults.inject("secrets", {"type": "BOOKMARK", "object": stale})
    sim.faults.release("secrets")
    await subscriber.reached(last)
    await muxd.client.progress("configmaps", revision=sim.cluster.apply("services", "later"))
    await until(lambda: subscriber.of(EventType.BOOKMARK))

    sequence = [e for e in subscriber.events if e.cursor]
    assert [e.revision for e in sequence] == sorted(e.revision for e in sequence)
    assert next(e for e in sequence if e.revision >= in_transit).name == "s"


async def test_a_silent_stream_is_reopened_when_lists_keep_differing(sim, muxd):
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    assert sim.faults.silence("secrets")
    sim.cluster.apply("secrets", "s")
    await subscriber.reached(sim.cluster.apply("configmaps", "c"))
    assert [name for _, name, _ in subscriber.changes] == ["s", "c"]
    assert not subscriber.resets


async def test_memory_stays_bounded_while_a_source_stalls(sim, start):
    muxd = await start(history_bytes=64 << 10)
    merged = await muxd.subscribe("configmaps", "secrets").synced()
    alone = await muxd.subscribe("configmaps").synced()
    sim.faults.hold("secrets")
    sim.cluster.apply("secrets", "s")
    for i in range(100):
        await alone.reached(sim.cluster.apply("configmaps", "c", data={"k": f"{i:01000}"}))
    await merged.told("stalled")
    assert (await muxd.source("configmaps")).history_bytes <= 64 << 10
    assert (len(alone.changes), alone.resets) == (100, [])

    sim.faults.release("secrets")
    await merged.synced(2)
    assert (merged.resets, merged.names) == (["expired"], {"s", "c"})


async def test_an_object_that_a_list_could_not_see_resets_subscribers(sim, muxd):
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    sim.faults.hold("secrets")
    sim.cluster.apply("secrets", "brief")
    sim.cluster.delete("secrets", "brief")
    await subscriber.reached(sim.cluster.apply("configmaps", "c"))
    sim.faults.release("secrets")
    await subscriber.synced(2)
    assert (subscriber.resets, subscriber.names) == (["late"], {"c"})
    assert (await muxd.source("secrets")).late_events == 1
    assert (await muxd.client.status()).resets == {"late": 1}


@pytest.mark.parametrize(
    ("traits", "why"),
    [({"domain": "other"}, "different stores"), ({"aggregated": True}, "aggregated API")],
)
async def test_other_domains_can_only_be_watched_in_source_order(sim, muxd, traits, why):
    sim.cluster.install(ResourceType("things", "Thing", group="far.example", **traits))
    for _ in range(20):
        sim.cluster.apply("services", "busy")
    with pytest.raises(FailedPreconditionError, match=f"configmaps and things.far.example.*{why}"):
        await muxd.subscribe("configmaps", "things").synced()

    subscriber = await muxd.subscribe("configmaps", "things", order=Order.SOURCE).synced(2)
    sim.faults.hold("things")
    sim.cluster.apply("things", "t")
    sim.cluster.apply("configmaps", "c")
    await until(lambda: subscriber.names == {"c"})
    cursor = await subscriber.close()
    sim.faults.release("things")
    sim.cluster.apply("configmaps", "d")

    resumed = muxd.subscribe("things", "cm", order=Order.SOURCE, cursor=cursor)
    await until(lambda: resumed.names == {"t", "d"})
    assert len(resumed.changes) == 2


async def test_source_order_resets_one_resource_at_a_time(sim, muxd):
    sim.cluster.apply("configmaps", "c")
    sim.cluster.apply("secrets", "s")
    subscriber = await muxd.subscribe("configmaps", "secrets", order=Order.SOURCE).synced(2)
    sim.faults.expire_watches("secrets", times=1)
    sim.faults.cut("secrets")
    await subscriber.synced(3)
    assert [e.resource for e in subscriber.of(EventType.RESET)] == ["secrets"]
    assert [e.name for e in subscriber.of(EventType.ADDED)].count("c") == 1
    assert subscriber.names == {"c", "s"}


async def test_a_busy_source_is_not_reopened_for_each_event(sim, start):
    muxd = await start(proofs="stream")
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    await subscriber.reached(sim.cluster.apply("secrets", "s"))
    for _ in range(20):
        revision = behind_an_unwatched_write(sim)
        await until(lambda: finish(muxd.daemon.hub.status()).subscriptions[0].held_by)
        sim.cluster.apply("secrets", "s")
        await subscriber.reached(revision)
    assert (await muxd.source("secrets")).proofs.get("bookmark", 0) < 5


async def test_events_are_never_reopened_for_a_bookmark(sim, muxd):
    for i in range(5001):
        sim.cluster.apply("events", f"e{i}")
    subscriber = await muxd.subscribe("configmaps", "events").synced()
    await subscriber.reached(behind_an_unwatched_write(sim))
    assert "bookmark" not in (await muxd.source("events")).proofs


async def test_a_failing_domain_check_says_what_it_cannot_read(sim, muxd):
    sim.faults.fail("configmaps", 500, verb="list")
    subscriber = muxd.subscribe("configmaps", "secrets")
    await subscriber.told("stalled", "must read configmaps: 500")
    sim.faults.clear()
    await subscriber.synced()
