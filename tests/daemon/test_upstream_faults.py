"""Each way that upstream can misbehave, and what subscribers see of it."""

import asyncio
import json
from itertools import pairwise

import pytest

from muxd.sim import ResourceType
from muxd_client import (
    Consistency,
    EventType,
    FailedPreconditionError,
    Order,
    PermissionDeniedError,
    Selection,
    UnavailableError,
)
from tests.harness.wait import until

THINGS = ResourceType("things", "Thing", group="demo.example", custom=True)


def requests(sim, verb, resource="configmaps"):
    return [r for r in sim.requests if (r.resource, r.verb) == (resource, verb)]


def frame(kind, name, revision):
    metadata = {"name": name, "namespace": "default", "resourceVersion": str(revision)}
    return {"type": kind, "object": {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata}}


@pytest.mark.parametrize("fault", ["cut", "close", "garble", "silence"])
async def test_a_broken_watch_is_reopened_unnoticed(sim, start, fault):
    muxd = await start(watch_timeout=1, stall_after=3)
    subscriber = await muxd.subscribe("configmaps").synced()
    first = sim.cluster.apply("configmaps", "a")
    await subscriber.reached(first)
    await until(lambda: getattr(sim.faults, fault)("configmaps"))
    second = sim.cluster.apply("configmaps", "b")
    await subscriber.reached(second)
    assert subscriber.changes == [("ADDED", "a", first), ("ADDED", "b", second)]
    assert not subscriber.of(EventType.RESET, EventType.STATUS)


@pytest.mark.parametrize(
    "junk",
    [
        b"[]\n",
        b'{"type":"ADDED","object":null}\n',
        b'{"type":"ADDED","object":{"metadata":{}}}\n',
        b'{"type":"ADDED","object":{"kind":"Pod","metadata":{"name":"p","resourceVersion":"99"}}}\n',
        b'{"type":"ADDED","object":{"metadata":{"name":"p","labels":[1]}}}\n',
        b'{"type":"RENAMED","object":{}}\n',
        b'{"type":"ERROR","object":7}\n',
    ],
)
async def test_a_frame_that_is_not_an_event_reaches_nobody(sim, muxd, junk):
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.inject("configmaps", junk)
    revision = sim.cluster.apply("configmaps", "a")
    await subscriber.reached(revision)
    assert (subscriber.changes, subscriber.resets) == ([("ADDED", "a", revision)], [])
    assert (await muxd.source("configmaps")).last_error


async def test_a_watch_is_reopened_from_its_own_stream_not_from_a_list(sim, muxd):
    sim.faults.bookmarks(enabled=False)
    subscriber = await muxd.subscribe("configmaps", "secrets").synced()
    own = sim.cluster.apply("secrets", "s")
    sim.cluster.apply("services", "unwatched")
    await subscriber.reached(sim.cluster.apply("configmaps", "c"))
    sim.faults.cut("secrets")
    await until(lambda: sim.open_watches("secrets"))
    assert requests(sim, "watch", "secrets")[-1].query["resourceVersion"] == str(own)


@pytest.mark.parametrize("form", ["http", "event"])
async def test_410_relists_and_resets(sim, muxd, form):
    sim.cluster.apply("configmaps", "old")
    subscribers = [await muxd.subscribe("configmaps").synced() for _ in range(3)]
    sim.requests.clear()
    if form == "http":
        sim.faults.fail("configmaps", 410, verb="watch", times=1)
    else:
        sim.faults.expire_watches("configmaps", times=1)
    sim.faults.cut()
    sim.cluster.delete("configmaps", "old")
    sim.cluster.apply("configmaps", "new")
    for subscriber in subscribers:
        await subscriber.synced(2)
        assert (subscriber.resets, subscriber.names) == (["relisted"], {"new"})
    assert len(requests(sim, "watch")) + len(requests(sim, "list")) == 2


async def test_empty_closes_back_off_and_then_relist(sim, muxd):
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.requests.clear()
    sim.faults.empty_watches("configmaps")
    sim.faults.cut()
    sim.cluster.apply("configmaps", "a")
    await subscriber.synced(2)
    assert subscriber.names == {"a"}
    times = [r.time for r in requests(sim, "watch")]
    assert len(times) < 10
    assert max(later - earlier for earlier, later in pairwise(times)) > 0.5


@pytest.mark.parametrize("mode", ["refused", "unsupported", "endless"])
async def test_a_watch_list_that_fails_gives_way_to_a_paged_list(sim, muxd, mode):
    sim.faults.watch_list(mode=mode)
    for i in range(1200):
        sim.cluster.apply("configmaps", f"c{i}")
    subscriber = await muxd.subscribe("configmaps").synced()
    assert len(subscriber.of(EventType.ADDED)) == 1200
    assert len(requests(sim, "list")) == 3
    listed = subscriber.of(EventType.ADDED)[0].object
    assert (listed["apiVersion"], listed["kind"]) == ("v1", "ConfigMap")
    await subscriber.reached(sim.cluster.apply("configmaps", "later"))


@pytest.mark.parametrize("fault", ["fail_second_page", "truncate_second_page"])
async def test_part_of_a_list_is_never_shown(sim, muxd, fault):
    sim.faults.watch_list(mode="refused")
    getattr(sim.faults, fault)("configmaps")
    for i in range(600):
        sim.cluster.apply("configmaps", f"c{i}")
    subscriber = muxd.subscribe("configmaps")
    await subscriber.told("stalled")
    assert not subscriber.of(EventType.ADDED, EventType.SYNCED)
    sim.faults.clear()
    assert len((await subscriber.synced()).names) == 600


@pytest.mark.parametrize("status", [0, 401, 429, 500, 503])
async def test_an_outage_is_reported_and_loses_nothing(sim, muxd, status):
    sim.cluster.apply("configmaps", "a")
    subscriber = await muxd.subscribe("configmaps").synced()
    if status:
        sim.faults.fail(None, status)
        sim.faults.cut()
    else:
        sim.faults.offline()
    revision = sim.cluster.apply("configmaps", "b")
    await subscriber.told("stale", str(status or "cannot reach"))
    assert (await muxd.subscribe("cm").synced()).names == {"a"}
    assert len((await muxd.client.list("cm", consistency=Consistency.any())).objects) == 1
    with pytest.raises(UnavailableError):
        await muxd.client.list("cm")

    sim.faults.clear()
    sim.faults.online()
    await subscriber.told("live")
    await subscriber.reached(revision)
    assert (subscriber.changes, subscriber.resets) == ([("ADDED", "b", revision)], [])


async def test_retry_after_is_obeyed(sim, muxd):
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.fail("configmaps", 429, times=1, retry_after=1, text="Too many requests")
    sim.faults.cut()
    await subscriber.reached(sim.cluster.apply("configmaps", "a"))
    refused, accepted = requests(sim, "watch")[-2:]
    assert accepted.time - refused.time >= 0.99


async def test_state_older_than_max_stale_is_not_served(sim, start):
    muxd = await start(max_stale=0.3)
    sim.cluster.apply("configmaps", "a")
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.offline()
    await until(lambda: subscriber.resets == ["stale"])
    with pytest.raises(UnavailableError):
        await muxd.client.list("cm", consistency=Consistency.any())
    sim.faults.online()
    assert (await subscriber.synced(2)).names == {"a"}


async def test_a_rotated_token_is_picked_up_without_a_relist(sim, start, tmp_path):
    token = tmp_path / "token"
    token.write_text("old")
    sim.tokens = {"old"}
    muxd = await start(sim.write_kubeconfig(tmp_path / "rotating", token_file=token))
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.tokens = {"new"}
    sim.faults.cut()
    await subscriber.told("stale", "401")
    token.write_text("new")
    await subscriber.reached(sim.cluster.apply("configmaps", "a"))
    assert not subscriber.resets


async def test_403_stops_serving_and_says_why(sim, muxd):
    sim.cluster.apply("configmaps", "a")
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.fail("configmaps", 403)
    sim.faults.cut()
    await subscriber.told("forbidden", "403")
    with pytest.raises(PermissionDeniedError, match="403"):
        await muxd.client.list("cm", consistency=Consistency.any())
    with pytest.raises(PermissionDeniedError, match="403"):
        await muxd.subscribe("cm").synced()

    sim.faults.clear()
    await subscriber.reached(sim.cluster.apply("configmaps", "b"))
    assert not subscriber.resets


async def test_a_deletion_stamped_with_an_old_revision_is_not_taken_for_a_replay(sim, muxd):
    subscriber = await muxd.subscribe("configmaps").synced()
    created = sim.cluster.apply("configmaps", "x")
    await subscriber.reached(created)
    sim.faults.inject("configmaps", frame("ADDED", "x", created))
    await subscriber.reached(sim.cluster.apply("configmaps", "y"))
    assert (len(subscriber.changes), subscriber.resets) == (2, [])

    sim.faults.lose("configmaps")
    sim.cluster.delete("configmaps", "x")
    sim.faults.inject("configmaps", frame("DELETED", "x", created))
    await subscriber.synced(2)
    assert subscriber.names == {"y"}


async def test_a_change_to_an_object_never_seen_resets(sim, muxd):
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.lose("configmaps")
    sim.cluster.apply("configmaps", "x")
    sim.cluster.apply("configmaps", "x", data={"a": "b"})
    await subscriber.synced(2)
    assert (subscriber.resets, subscriber.names) == (["diverged"], {"x"})


async def test_events_that_expire_together_survive_a_cut_between_them(sim, muxd):
    for name in "ab":
        sim.cluster.apply("events", name)
    subscriber = await muxd.subscribe("events", "configmaps").synced()
    sim.faults.hold("events")
    revision = sim.cluster.expire("events", ["default/a", "default/b"])
    sim.faults.release("events", frames=1)
    await subscriber.reached(revision)
    sim.faults.cut("events")
    sim.faults.release("events")
    await subscriber.reached(sim.cluster.apply("configmaps", "c"))
    assert subscriber.changes[:-1] == [("DELETED", "a", revision), ("DELETED", "b", revision)]

    resumed = muxd.subscribe("events", "cm", cursor=subscriber.of(EventType.DELETED)[0].cursor)
    await resumed.reached(revision + 1)
    assert resumed.changes == subscriber.changes[1:]


@pytest.mark.parametrize(
    "traits",
    [{"watchable": False}, {"resource_versions": "none"}, {"resource_versions": "opaque"}],
    ids=str,
)
async def test_a_resource_without_usable_revisions_is_polled(sim, start, caplog, traits):
    sim.cluster.install(ResourceType("gauges", "Gauge", group="m.example", **traits))
    sim.cluster.apply("gauges", "a", value=1)
    sim.cluster.apply("gauges", "b")
    muxd = await start(resync_interval=0.2)
    subscriber = await muxd.subscribe("gauges").synced()
    sim.cluster.apply("gauges", "a", value=2)
    sim.cluster.delete("gauges", "b")
    sim.cluster.apply("gauges", "c")
    await until(lambda: len(subscriber.changes) == 3)
    assert subscriber.changes == [("DELETED", "b", 0), ("MODIFIED", "a", 0), ("ADDED", "c", 0)]

    resumed = muxd.subscribe("gauges", cursor=subscriber.of(EventType.DELETED)[0].cursor)
    await until(lambda: resumed.changes == subscriber.changes[1:])
    elsewhere = (await start()).subscribe("gauges", cursor=subscriber.watch.cursor)
    assert ((await elsewhere.synced()).resets, elsewhere.names) == (["expired"], {"a", "c"})

    assert (await muxd.source("gauges.m.example")).state == "polling"
    assert caplog.text.count("polling every 0.2s") == 1
    for refused in (muxd.subscribe("gauges", "cm"), muxd.subscribe("gauges", order=Order.REVISION)):
        with pytest.raises(FailedPreconditionError, match="no ordered revisions"):
            await refused.synced()


async def test_polls_are_a_resync_interval_apart(sim, start):
    muxd = await start(resync_interval=0.3)
    await muxd.subscribe("componentstatuses").synced()
    await until(lambda: len(requests(sim, "list", "componentstatuses")) >= 3)
    times = [r.time for r in sim.requests if r.resource == "componentstatuses"]
    assert all(later - earlier >= 0.29 for earlier, later in pairwise(times))


async def test_revisions_that_keep_going_backwards_lead_to_polling(sim, muxd):
    subscriber = await muxd.subscribe("configmaps").synced()
    for times in (2, 3, 4):
        await until(lambda: sim.faults.inject("configmaps", frame("ADDED", "old", 1)))
        await subscriber.synced(times)
    assert (await muxd.source("configmaps")).state == "polling"


@pytest.mark.parametrize("spelling", ["things.demo.example", "thing.demo.example"])
async def test_a_subscription_waits_for_its_resource_to_be_installed(sim, muxd, spelling):
    subscriber = muxd.subscribe(spelling, "configmaps")
    await subscriber.told("missing", "not installed")
    sim.cluster.install(THINGS)
    sim.cluster.apply("things", "t")
    await until(lambda: subscriber.names == {"t"})
    await muxd.subscribe("things").synced()
    assert sim.open_watches("things") == 1


async def test_a_removed_resource_is_reported_and_picked_up_again(sim, muxd):
    sim.cluster.install(THINGS)
    sim.cluster.apply("things", "t")
    subscriber = await muxd.subscribe("things").synced()
    sim.cluster.uninstall("things")
    await subscriber.told("missing")
    assert not subscriber.names
    sim.cluster.install(THINGS)
    sim.cluster.apply("things", "u")
    await until(lambda: subscriber.names == {"u"})
    assert json.loads(subscriber.state["things.demo.example", "u"].raw)["kind"] == "Thing"


async def test_a_namespace_is_ignored_once_the_awaited_resource_turns_out_to_have_none(sim, muxd):
    subscriber = muxd.subscribe(Selection("things.demo.example", namespaces="default"))
    await subscriber.told("missing")
    sim.cluster.install(ResourceType("things", "Thing", group="demo.example", namespaced=False))
    sim.cluster.apply("things", "t")
    await until(lambda: subscriber.names == {"t"})


async def test_watches_that_keep_breaking_before_they_deliver_are_reported(sim, start):
    muxd = await start(stall_after=1.5)
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.hold("configmaps")
    revision = sim.cluster.apply("configmaps", "c")

    async def break_another():
        await until(lambda: sim.open_watches("configmaps"))
        await asyncio.sleep(0.7)  # The fault itself: each watch lives long enough to look well.
        sim.faults.cut()
        return subscriber.of(EventType.STATUS)

    assert (await until(break_another))[0].state == "stale"
    sim.faults.release("configmaps")
    await subscriber.reached(revision)


async def test_a_watch_list_that_meets_an_outage_is_reported_and_used_again(sim, muxd, caplog):
    sim.faults.fail("configmaps", 503, verb="watch", times=1)
    subscriber = await muxd.subscribe("configmaps").synced()
    assert "503" in (await muxd.source("configmaps")).last_error
    assert "503" in caplog.text

    await until(lambda: sim.faults.inject("configmaps", {"type": "ERROR", "object": {"code": 410}}))
    await subscriber.synced(2)
    assert requests(sim, "watch")[-1].query.get("sendInitialEvents") == "true"


async def test_an_audit_that_keeps_failing_is_reported(sim, muxd, caplog):
    async def message():
        return (await muxd.source("configmaps")).message

    async def reported():
        return "503" in await message()

    await muxd.subscribe("configmaps").synced()
    sim.faults.fail("configmaps", 503, verb="list")
    sim.faults.cut()
    await until(reported)
    assert caplog.text.count("503") == 1

    async def cleared():
        return not await message()

    sim.faults.clear()
    await until(cleared)
