"""Starting and resuming, on this replica and on others."""

import pytest

from muxd.sim import Simulator
from muxd_client import EventType, InvalidArgumentError, Selection
from tests.harness.wait import until

BOTH = ("configmaps", "secrets")


async def test_every_cursor_continues_exactly_on_another_replica(sim, start):
    one, other = await start(), await start()
    await other.subscribe(*BOTH).synced()
    subscriber = await one.subscribe(*BOTH).synced()
    for i in range(4):
        sim.cluster.apply(BOTH[i % 2], "x", data={"i": str(i)})
        sim.cluster.apply("services", "unwatched")
    last = sim.cluster.delete("configmaps", "x")
    await subscriber.reached(last)
    for i, event in enumerate(subscriber.events[:-1]):
        resumed = other.subscribe("Secret", "cm", cursor=event.cursor)
        await resumed.reached(last)
        assert (resumed.changes, resumed.resets) == (subscriber.changes[i:], [])


async def test_leaving_a_selector_is_a_deletion_whether_connected_or_away(sim, muxd):
    selection = Selection("configmaps", label_selector="app=shop")
    sim.cluster.apply("configmaps", "x", labels={"app": "shop"}, data={"seen": "yes"})
    connected = await muxd.subscribe(selection, include_previous=True).synced()
    left = sim.cluster.apply("configmaps", "x", data={"seen": "no"})
    entered = sim.cluster.apply("configmaps", "x", labels={"app": "shop"})
    deleted = sim.cluster.delete("configmaps", "x")
    await connected.reached(deleted)
    away = muxd.subscribe(selection, cursor=connected.of(EventType.SYNCED)[0].cursor)

    for subscriber in (connected, away):
        await subscriber.reached(deleted)
        kinds = [("DELETED", "x", left), ("ADDED", "x", entered), ("DELETED", "x", deleted)]
        assert subscriber.changes == kinds
        leaving, deletion = subscriber.of(EventType.DELETED)
        assert (leaving.left_selector, deletion.left_selector) == (True, False)
        assert leaving.object["data"] == {"seen": "yes"}
        assert leaving.object["metadata"]["resourceVersion"] == str(left)
    previous = connected.of(EventType.DELETED)[0].previous
    assert previous["metadata"]["resourceVersion"] == str(left - 1)
    assert away.of(EventType.DELETED)[0].previous is None


async def test_metadata_only(sim, muxd):
    sim.cluster.apply("secrets", "s", data={"k": "dg=="})
    subscriber = await muxd.subscribe("secrets", metadata_only=True, include_previous=True).synced()
    await subscriber.reached(sim.cluster.apply("secrets", "s", data={"k": "dw=="}))
    added, modified = subscriber.of(EventType.ADDED, EventType.MODIFIED)
    for body in (added.object, modified.object, modified.previous):
        assert set(body) == {"apiVersion", "kind", "metadata"}


async def test_starting_now_or_after_a_revision_sends_no_snapshot(sim, muxd):
    await muxd.subscribe(*BOTH).synced()
    first = sim.cluster.apply("configmaps", "a")
    now, after = muxd.subscribe(*BOTH, now=True), muxd.subscribe(*BOTH, after_revision=first - 1)
    await now.reached(first)
    second = sim.cluster.apply("secrets", "b")
    await now.reached(second)
    await after.reached(second)
    assert [e.type for e in now.events] == ["BOOKMARK", "ADDED"]
    assert [e.name for e in after.events] == ["a", "b"]


async def test_a_gap_before_the_log_is_filled_once_for_everyone(sim, start):
    sim.cluster.apply("configmaps", "old", labels={"app": "shop"})
    selected = Selection("configmaps", label_selector="app"), "secrets"
    cursor = await (await (await start()).subscribe(*selected).synced()).close()
    expected = [
        ("ADDED", "brief", sim.cluster.apply("secrets", "brief")),
        ("DELETED", "old", sim.cluster.apply("configmaps", "old")),
        ("DELETED", "brief", sim.cluster.delete("secrets", "brief")),
    ]
    sim.cluster.apply("services", "unwatched")
    muxd = await start()
    subscribers = [muxd.subscribe(*selected, cursor=cursor) for _ in range(5)]
    await subscribers[0].reached(expected[-1][2])
    expected.append(("ADDED", "live", sim.cluster.apply("secrets", "live")))
    for subscriber in subscribers:
        await subscriber.reached(expected[-1][2])
        assert (subscriber.changes, subscriber.resets) == (expected, [])
    exact = [r.resource for r in sim.requests if r.query.get("resourceVersionMatch") == "Exact"]
    assert sorted(exact) == list(BOTH)


async def test_a_gap_that_begins_inside_a_shared_revision_is_filled(sim, start):
    for name in "ab":
        sim.cluster.apply("events", name)
    first = await (await start()).subscribe("events").synced()
    expired = sim.cluster.expire("events", ["default/a", "default/b"])
    await until(lambda: len(first.changes) == 2)
    sim.cluster.apply("services", "unwatched")
    muxd = await start()
    await muxd.client.list("events")
    later = sim.cluster.apply("events", "c")  # Events get no bookmarks, so this is the proof.
    resumed = muxd.subscribe("events", cursor=first.of(EventType.DELETED)[0].cursor)
    await resumed.reached(later)
    assert resumed.changes == [("DELETED", "b", expired), ("ADDED", "c", later)]


@pytest.mark.parametrize("obstacle", ["compacted", "no bookmarks", "turned off"])
async def test_a_gap_that_cannot_be_filled_is_reset(sim, start, obstacle):
    cursor = await (await (await start()).subscribe(*BOTH).synced()).close()
    sim.cluster.apply("configmaps", "meanwhile")
    if obstacle == "compacted":
        sim.cluster.compact()
    sim.faults.bookmarks(enabled=obstacle != "no bookmarks")
    muxd = await start(max_backfills=0 if obstacle == "turned off" else 4)
    resumed = await muxd.subscribe(*BOTH, cursor=cursor).synced()
    assert (resumed.resets, resumed.names) == (["expired"], {"meanwhile"})


@pytest.mark.parametrize("resources", [BOTH, BOTH[:1]])
async def test_a_revision_ahead_of_the_cluster_does_not_wait_for_ever(sim, muxd, resources):
    resumed = await muxd.subscribe(*resources, after_revision=10**9).synced()
    assert resumed.resets == ["ahead"]
    assert not (await muxd.subscribe(*resources, minimum_revision=10**9).synced()).resets


async def test_a_cursor_from_another_cluster_is_reset(sim, muxd, start, tmp_path):
    async with Simulator() as other:
        elsewhere = await start(other.write_kubeconfig(tmp_path / "other"))
        cursor = await (await elsewhere.subscribe(*BOTH).synced()).close()
    assert (await muxd.subscribe(*BOTH, cursor=cursor).synced()).resets == ["cluster"]


async def test_a_cursor_is_bound_to_its_subscription(muxd):
    cursor = await (await muxd.subscribe(*BOTH).synced()).close()
    with pytest.raises(InvalidArgumentError, match="another subscription"):
        await muxd.subscribe("configmaps", cursor=cursor).synced()
    with pytest.raises(InvalidArgumentError, match="corrupt"):
        await muxd.subscribe(*BOTH, cursor=cursor[:-1]).synced()


class TestOnALaggingReplica:
    """`ahead` talks to the API server, and `behind` through a proxy that holds its Secrets."""

    @pytest.fixture
    async def both(self, namespace):
        return [Selection(resource, namespaces=namespace) for resource in BOTH]

    @pytest.fixture
    async def replicas(self, cluster, proxy, start, both):
        behind, ahead = await start(proxy.kubeconfig), await start(cluster.kubeconfig)
        await behind.subscribe(*both).synced()
        proxy.hold("secrets")
        return ahead, behind

    async def test_a_resume_waits_and_continues(self, api, proxy, namespace, replicas, both):
        ahead, behind = replicas
        first = await ahead.subscribe(*both).synced()
        await api.apply("secrets", "seen", namespace)
        await until(lambda: first.names)
        cursor = await first.close()
        await api.apply("secrets", "s", namespace)
        await api.apply("configmaps", "c", namespace)
        resumed = behind.subscribe(*both, cursor=cursor)
        await resumed.told("stalled")
        proxy.release("secrets")
        await until(lambda: "c" in resumed.names)
        assert ([name for _, name, _ in resumed.changes], resumed.resets) == (["s", "c"], [])

    async def test_lists_are_not_trusted_about_an_object_that_the_client_holds(
        self, api, proxy, namespace, replicas, both
    ):
        ahead, behind = replicas
        first = await ahead.subscribe(*both).synced()
        await api.apply("secrets", "x", namespace)
        await until(lambda: first.names)
        cursor = await first.close()
        await api.delete("secrets", "x", namespace)
        await api.apply("configmaps", "c", namespace)
        # A list now matches the lagging store, and releases "c" to those who never saw "x".
        await until(lambda: "c" in behind.subscribers[0].names)

        resumed = behind.subscribe(*both, cursor=cursor)
        await resumed.told("stalled")
        assert not resumed.changes
        proxy.release("secrets")
        await resumed.synced()
        assert (resumed.resets, resumed.names) == (["late"], {"c"})

    async def test_a_snapshot_is_no_older_than_what_was_seen_before_a_reset(
        self, api, cluster, proxy, namespace, start, replicas, both
    ):
        ahead, behind = replicas
        await api.apply("secrets", "seen", namespace)
        cursor = await (await ahead.subscribe(*both).synced()).close()
        await api.apply("services", "unwatched", namespace, spec={"clusterIP": "None"})
        restarted = await start(cluster.kubeconfig, max_backfills=0)
        restarted = await restarted.subscribe(*both, cursor=cursor).synced()

        resumed = behind.subscribe(*both, cursor=restarted.of(EventType.RESET)[0].cursor)
        await resumed.told("stalled")
        assert not resumed.of(EventType.SYNCED)
        proxy.release("secrets")
        assert (await resumed.synced()).names == {"seen"}


async def test_a_place_that_rests_on_a_lost_event_is_not_backfilled(sim, muxd):
    away, connected = await muxd.subscribe("cm").synced(), await muxd.subscribe("cm").synced()
    sim.faults.lose("configmaps")
    sim.cluster.apply("configmaps", "lost")
    await away.reached(sim.cluster.apply("configmaps", "seen"))
    cursor = await away.close()
    sim.cluster.apply("configmaps", "lost", data={"noticed": "now"})
    await connected.synced(2)
    assert (await muxd.subscribe("cm", cursor=cursor).synced()).names == {"lost", "seen"}


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_an_audit_after_an_outage_resets_only_the_source_that_differs(sim, muxd, status):
    await muxd.subscribe(*BOTH).synced()
    faulty, sound = await muxd.subscribe("cm").synced(), await muxd.subscribe("secrets").synced()
    sim.faults.lose("configmaps")
    sim.cluster.apply("configmaps", "lost")
    await faulty.reached(sim.cluster.apply("configmaps", "seen"))
    sim.faults.fail("configmaps", status, verb="watch", times=2)
    sim.faults.cut("configmaps")
    assert ((await faulty.synced(2)).resets, faulty.names) == (["diverged"], {"lost", "seen"})
    await sound.reached(sim.cluster.apply("secrets", "s"))
    assert not sound.resets
