"""One muxd stops, and the next starts from what it stored."""

import asyncio
import contextlib

import pytest

from muxd.aio.tasks import now
from muxd.api.errors import Unavailable
from muxd.api.request import AtLeast, Fresh, Order, Selection
from muxd.config import SourceConfig
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.disk import Disk
from tests.simulation.history import AGGREGATED, CUSTOM, POLLED
from tests.simulation.server import ApiServer

FULL_LISTS = {"list", "watch-list", "exact list"}


class Node:
    """A cluster, and a disk that outlives each process."""

    def __init__(self, **settings):
        self.api, self.disk, self.settings = ApiServer(), Disk(), settings
        self.cluster = self.api.cluster

    @contextlib.asynccontextmanager
    async def run(self, lost=0, **settings):
        async with Rig(self.api, disk=self.disk, **self.settings | settings) as muxd:
            yield muxd
            await asyncio.sleep(0.6)
        self.disk = self.disk.reboot(lost)

    def stored(self):
        return sorted(source.standing.resource.name for source in self.disk.read().sources)


async def keys(muxd, *resources, consistency=AtLeast()):  # noqa: B008
    selections = [Selection(resource) for resource in resources]
    page = await muxd.hub.list(selections, Order.DEFAULT, consistency, caller=CALLER)
    return [found.record.key for found in page.objects]


@virtual
async def test_a_restart_watches_on_and_old_cursors_resume_although_etcd_is_compacted():
    node = Node()
    async with node.run() as muxd:
        subscriber = await muxd.subscribe("pods", "secrets")
        cursor = subscriber.cursor
        await muxd.hold(subscriber, "secrets")
        await muxd.hold(subscriber, "pods")
        await asyncio.sleep(60)  # For bookmarks.
    node.cluster.compact("pods", node.cluster.revision("pods"))
    node.cluster.delete("pods", "a/x")
    async with node.run() as muxd:
        resumed = await muxd.subscribe("pods", "secrets", cursor=cursor)
        events = [event for event in resumed.events if not event.startswith("STATUS")]
        assert events == ["ADDED a/x", "ADDED a/x", "DELETED a/x"]
        assert not resumed.resets
        assert not muxd.kinds(0) & FULL_LISTS


@virtual
async def test_offline_it_serves_ordered_snapshots_as_stale_and_then_carries_on():
    node = Node(source_linger=5)
    async with node.run() as muxd:
        subscriber = await muxd.subscribe("pods", CUSTOM)
        await muxd.hold(subscriber, "pods")
    node.api.down_until = now() + 100
    async with node.run() as muxd:
        assert muxd.status("pods").state == "stale"
        await asyncio.sleep(50)  # Nobody wants them yet, but they could not be listed again.
        assert await keys(muxd, "pods", CUSTOM) == ["a/x"]
        with pytest.raises(Unavailable):
            await keys(muxd, "pods", consistency=Fresh())
        subscriber = await muxd.subscribe("pods", CUSTOM)
        node.cluster.put(CUSTOM, "a/y")
        await asyncio.sleep(60)
        events = [event for event in subscriber.events if not event.startswith("STATUS")]
        assert events == ["ADDED a/x", "SYNCED", "ADDED a/y"]
        assert muxd.status("pods").state == "live"


@virtual
async def test_sources_that_nobody_had_ordered_can_be_ordered_offline_and_views_be_named():
    node = Node(watch_timeout=10)
    node.cluster.put("pods", "a/x")
    async with node.run() as muxd:
        for resource in ("pods", "secrets", CUSTOM):
            node.cluster.put("leases", "a/x")
            await muxd.subscribe(resource)
        await asyncio.sleep(12)  # For bookmarks.
    node.api.down_until = now() + 100
    async with node.run() as muxd:
        subscriber = await muxd.subscribe("pods", "secrets", CUSTOM)
        assert [event.split()[0] for event in subscriber.events[:3]] == ["STATUS"] * 3
        assert subscriber.events[3:5] == ["ADDED a/x", "SYNCED"]
        assert await muxd.hub.is_installed("a.test", "widgets")
        assert not await muxd.hub.is_installed("a.test", "views")


@virtual
async def test_stores_that_differ_are_compared_once():
    node = Node()
    node.api.shows_definitions = False
    async with node.run() as muxd:
        await muxd.subscribe(AGGREGATED)
        await muxd.subscribe("pods")
        await asyncio.sleep(5)
        assert muxd.times("revision")
        since = now()
        await asyncio.sleep(30)
        assert not muxd.times("revision", since)


@virtual
async def test_what_a_list_had_overlooked_still_comes_after_a_restart():
    node = Node()
    async with node.run() as muxd:
        merged, alone = await muxd.subscribe("pods", "secrets"), await muxd.subscribe("secrets")
        muxd.flicker("secrets", 60)
        await muxd.hold(merged)
    async with node.run() as muxd:
        events = (await muxd.subscribe("secrets", cursor=alone.cursor)).events
        assert [e for e in events if "STATUS" not in e] == ["ADDED a/brief", "DELETED a/brief"]


@virtual
async def test_max_stale_counts_from_the_last_contact_across_restarts():
    node = Node(max_stale=100)
    node.cluster.put("pods", "a/x")
    async with node.run() as muxd:
        await muxd.subscribe("pods")
        await asyncio.sleep(300)
    node.api.down_until = now() + 1000
    for _ in range(2):
        await asyncio.sleep(40)
        async with node.run() as muxd:
            assert await keys(muxd, "pods") == ["a/x"]
    await asyncio.sleep(40)
    for _ in range(2):
        async with node.run() as muxd:
            with pytest.raises(Unavailable):
                await keys(muxd, "pods")


@virtual
async def test_a_store_past_max_stale_is_still_followed_on_once_it_is_checked():
    node = Node(max_stale=100)
    async with node.run() as muxd:
        cursor = (await muxd.subscribe("pods")).cursor
    node.cluster.put("pods", "a/x")
    await asyncio.sleep(1000)
    async with node.run() as muxd:
        assert "ADDED a/x" in (await muxd.subscribe("pods", cursor=cursor)).events
        assert not muxd.kinds(0) & FULL_LISTS


@pytest.mark.parametrize("writes", [0, 1, 20])
@pytest.mark.parametrize("what", ["restored", "bumped", "another cluster"])
@virtual
async def test_no_event_is_put_on_top_of_a_store_from_another_history(what, writes):
    node = Node()
    cluster = node.cluster
    cluster.put("pods", "a/kept")
    async with node.run() as muxd:
        await muxd.hold(await muxd.subscribe("pods"), key="a/lost")
    cluster.replace() if what == "another cluster" else cluster.restore(2, bump=what == "bumped")
    for _ in range(writes):
        cluster.put("leases", "a/x")
    cluster.put("pods", "a/new")
    node.api.down_until = now() + 3
    async with node.run() as muxd:
        subscriber = await muxd.subscribe("pods")
        await asyncio.sleep(15)
        events = [event for event in subscriber.events if not event.startswith("STATUS")]
        assert events[:3] == ["ADDED a/kept", "ADDED a/lost", "SYNCED"]
        assert events[3].startswith("RESET")
        assert await keys(muxd, "pods") == sorted(cluster.state("pods"))


@pytest.mark.parametrize("restored", [False, True])
@virtual
async def test_a_store_that_ends_inside_a_shared_revision_is_checked_there_too(restored):
    node = Node()
    cluster = node.cluster
    async with node.run() as muxd:
        await muxd.hold(await muxd.subscribe("events"), "events", "a/last")
    if restored:
        cluster.restore(1, bump=False)
    cluster.put("leases", "a/x")
    cluster.put("events", "a/new")
    async with node.run() as muxd:
        await asyncio.sleep(2)
        assert await keys(muxd, "events", consistency=Fresh()) == sorted(cluster.state("events"))
        assert bool(muxd.kinds(0) & FULL_LISTS) == restored


@virtual
async def test_another_clusters_store_is_not_served_at_all_if_upstream_can_say_so():
    node = Node()
    node.cluster.put("pods", "a/x")
    async with node.run() as muxd:
        await muxd.subscribe("pods")
    node.cluster.replace()
    async with node.run() as muxd:
        assert not muxd.hub.drivers()
        assert muxd.hub.store.found == "it is from another cluster"
    assert node.stored() == []


@virtual
async def test_what_cannot_be_listed_at_its_revision_stays_stale_until_an_audit_decides():
    node = Node(watch_timeout=10)
    cluster = node.cluster
    async with node.run() as muxd:
        await muxd.hold(await muxd.subscribe("pods"), key="a/lost")
    cluster.restore(1, bump=False)
    for _ in range(3):
        cluster.compact("pods", cluster.put("leases", "a/x"))
    node.api.cache_outlives_etcd = True
    async with node.run() as muxd:
        await asyncio.sleep(2)
        assert muxd.link.watches
        assert muxd.status("pods").state == "stale"
        await asyncio.sleep(20)
        assert (await keys(muxd, "pods"), muxd.status("pods").state) == ([], "live")


@virtual
async def test_a_polled_source_goes_on_but_a_cursor_from_lost_writes_does_not():
    node = Node(resync_interval=1)
    async with node.run(lost=2) as muxd:
        subscriber = await muxd.subscribe(POLLED)
        early = subscriber.cursor
        await muxd.hold(subscriber, POLLED, "a/x")
        await asyncio.sleep(20)
        await muxd.hold(subscriber, POLLED, "a/lost")
        late = subscriber.cursor
    node.cluster.delete(POLLED, "a/lost")
    node.cluster.put(POLLED, "a/y")
    async with node.run() as muxd:
        events = (await muxd.subscribe(POLLED, cursor=early)).events
        assert [e for e in events if not e.startswith("STATUS")] == ["ADDED a/x", "ADDED a/y"]
        assert (await muxd.subscribe(POLLED, cursor=late)).resets == ["expired"]


@virtual
async def test_the_store_holds_only_what_the_settings_allow_and_is_still_wanted():
    node = Node()
    async with node.run() as muxd:
        await muxd.subscribe("pods", "secrets", CUSTOM, "events")
    assert node.stored() == ["events", "pods", "secrets", CUSTOM]
    async with node.run(state_secrets=False) as muxd:
        await muxd.subscribe("secrets")
    assert node.stored() == ["events", "pods", CUSTOM]
    async with node.run(sources=(SourceConfig(resource="pods", namespaces=("a",)),)):
        pass
    assert [s.standing.namespace for s in node.disk.read().sources].count("a") == 1
    assert node.stored() == ["events", "pods", CUSTOM]
    async with node.run(source_linger=5) as muxd:
        await muxd.subscribe("events")
        await asyncio.sleep(6)
    assert node.stored() == ["events"]


@virtual
async def test_a_full_disk_is_reported_and_caught_up_with():
    node = Node()
    async with node.run() as muxd:
        subscriber = await muxd.subscribe("pods")
        muxd.disk.full_until = now() + 30
        assert await muxd.hold(subscriber) < 0.1
        await asyncio.sleep(29)
        assert "full" in muxd.hub.store.trouble
        assert muxd.hub.store.age > 28
        assert muxd.hub.store.failures < 15
        await asyncio.sleep(12)
        assert (muxd.hub.store.trouble, muxd.hub.store.age < 1) == ("", True)
    node.api.down_until = now() + 10
    async with node.run() as muxd:
        assert await keys(muxd, "pods") == ["a/x"]


@virtual
async def test_an_idle_muxd_seldom_writes():
    async with Node().run() as muxd:
        await muxd.subscribe("pods")
        before = muxd.disk.batches
        await asyncio.sleep(50)
        assert 9 <= muxd.disk.batches - before <= 12
