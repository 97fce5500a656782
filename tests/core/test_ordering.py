"""When an event is released, and what a bookmark or a snapshot may say. Revisions start at 1."""

import pytest

from muxd.api.events import EventType, Reason
from muxd.core.source import Contradiction
from tests.core.scene import Client, Replica, needs, read, tick
from tests.simulation.history import Cluster
from tests.simulation.wants import Selection


@pytest.fixture
def etcd():
    return Cluster()


def test_an_event_waits_for_an_earlier_one_in_transit(etcd):
    muxd = Replica(etcd, "pods", "secrets")
    client = Client(muxd, "pods", "secrets")
    assert read(client) == ["SYNCED 1"]
    etcd.put("pods", "a/x")
    etcd.put("secrets", "a/y")

    muxd.watch("secrets").deliver()
    assert read(client) == []
    assert needs(client) == ["FRONTIER pods 2"]

    muxd.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2", "ADDED a/y 3"]
    assert needs(client) == []


def test_per_source_order_holds_nothing_and_resets_one_resource(etcd):
    muxd = Replica(etcd, "pods", "secrets")
    client = Client(muxd, "pods", "secrets", ordered=False)
    assert read(client) == ["SYNCED 1", "SYNCED 1"]
    etcd.put("pods", "a/x")
    etcd.put("secrets", "a/y")

    muxd.watch("secrets").deliver()
    assert read(client) == ["ADDED a/y 3"]

    muxd.watch("pods").relist()
    assert read(client) == ["RESET relisted", "ADDED a/x 2", "SYNCED 3"]


def test_a_list_that_outruns_an_event_proves_nothing(etcd):
    muxd = Replica(etcd, "pods")
    client = Client(muxd, "pods")
    read(client)
    etcd.put("pods", "a/x")
    etcd.put("leases", "a/unwatched")

    assert not muxd.watch("pods").compare()
    assert tick(client) == []

    muxd.watch("pods").deliver()
    assert muxd.watch("pods").compare(3)
    assert tick(client) == ["ADDED a/x 2"]
    assert muxd.watch("pods").source.progress.frontier == 3


def test_a_lower_bookmark_takes_nothing_back(etcd):
    pods = Replica(etcd, "pods").watch("pods").source
    pods.bookmark(9)
    pods.bookmark(4)
    progress = pods.progress
    assert (progress.stream, progress.sure, progress.frontier) == (9, 9, 9)


def test_no_bookmark_falls_below_an_event_released_ahead_of_the_watermark(etcd):
    muxd = Replica(etcd, "pods/a", "pods/b")
    client = Client(muxd, "pods/a", "pods/b")
    read(client)
    etcd.put("leases", "a/unwatched")
    muxd.watch("pods", "b").bookmark()
    etcd.put("pods", "a/x")
    muxd.watch("pods", "a").deliver()

    assert muxd.watch("pods", "b").source.progress.frontier == 2
    assert tick(client) == ["ADDED a/x 3"]


def test_an_event_proves_other_resources_but_not_a_narrowed_sibling(etcd):
    muxd = Replica(etcd, "events/a", "events/b", "pods")
    etcd.put("events", "a/x")
    etcd.put("events", "b/y")
    for watch in muxd.watches:
        watch.deliver()
        watch.bookmark()
    client = Client(muxd, "events/a", "events/b", "pods")
    read(client)
    etcd.delete("events", "a/x", "b/y")
    etcd.put("pods", "a/z")

    muxd.watch("events", "a").deliver()
    muxd.watch("events", "a").bookmark()
    assert muxd.watch("pods").source.progress.frontier == 4
    assert muxd.watch("events", "b").source.progress.frontier == 3
    muxd.watch("pods").deliver()
    assert read(client) == ["DELETED a/x 4"]

    muxd.watch("events", "b").deliver()
    muxd.watch("events", "b").bookmark()
    assert read(client) == ["DELETED b/y 4", "ADDED a/z 5"]


def test_a_cut_inside_a_shared_revision_loses_and_repeats_nothing(etcd):
    etcd.put("events", "a/x")
    etcd.put("events", "a/y")
    muxd = Replica(etcd, "events")
    client = Client(muxd, "events")
    read(client)
    etcd.delete("events", "a/x", "a/y")

    muxd.watch("events").deliver(1)
    assert tick(client) == ["DELETED a/x 4"]

    muxd.watch("events").cut()
    muxd.watch("events").deliver()
    assert tick(client) == ["DELETED a/y 4"]


def test_progress_is_answered_from_inside_a_later_shared_revision(etcd):
    muxd = Replica(etcd, "events")
    client = Client(muxd, "events")
    read(client)
    etcd.put("leases", "a/unwatched")
    etcd.put("events", "a/x")
    client.reader.owe_bookmark(muxd.watch("events").source, 2, by_lists=True)
    muxd.watch("events").deliver()

    assert read(client) == ["ADDED a/x 3"]
    assert needs(client) == ["FRONTIER events 3"]
    muxd.watch("events").compare()
    assert read(client) == ["BOOKMARK 3"]


def test_a_deletion_stamped_with_the_creations_revision_is_not_taken_for_a_replay(etcd):
    muxd = Replica(etcd, "pods")
    client = Client(muxd, "pods")
    read(client)
    etcd.put("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2"]
    created = etcd.state("pods")["a/x"]
    etcd.delete("pods", "a/x")

    with pytest.raises(Contradiction) as caught:
        muxd.watch("pods").source.apply(EventType.DELETED, created, created.revision)
    assert (caught.value.reason, caught.value.disorder) == (Reason.LATE, False)

    muxd.watch("pods").relist()
    assert read(client) == ["RESET late", "SYNCED 3"]


@pytest.mark.parametrize("away", [False, True], ids=["connected", "away"])
def test_leaving_a_selector_is_a_deletion_and_returning_an_addition(etcd, away):
    etcd.put("pods", "a/x", tier="web")
    muxd = Replica(etcd, "pods")
    client = Client(muxd, Selection("pods", tier="web"))
    read(client)
    if away:
        muxd.sweep(client.wants)
    etcd.put("pods", "a/x", tier="db")
    etcd.put("pods", "a/x", tier="cache")
    etcd.put("pods", "a/x", tier="web")
    muxd.watch("pods").deliver()
    if away:
        client.connect(muxd)

    assert read(client) == ["DELETED a/x 3", "ADDED a/x 5"]


def test_a_snapshot_is_at_one_revision_no_earlier_than_any_source_started(etcd):
    muxd = Replica(etcd, "pods", "secrets")
    etcd.put("pods", "a/x")
    etcd.put("secrets", "a/y")
    muxd.watch("secrets").relist()
    client = Client(muxd, "pods", "secrets")
    assert read(client) == []
    assert needs(client) == ["DOMAIN secrets 0"]

    muxd.join()
    assert read(client) == []
    assert needs(client) == ["SNAPSHOT pods 3"]

    etcd.put("pods", "a/z")
    muxd.watch("pods").deliver()
    etcd.put("leases", "a/unwatched")
    etcd.delete("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2", "ADDED a/z 4", "ADDED a/y 3", "SYNCED 4"]


def test_readers_in_step_get_the_same_batch(etcd):
    muxd = Replica(etcd, "pods")
    first, second = Client(muxd, "pods"), Client(muxd, "pods")
    assert read(first) == read(second) == ["SYNCED 1"]
    etcd.put("pods", "a/x")
    muxd.watch("pods").deliver()

    batch = first.reader.read()
    assert batch is not None
    assert second.reader.read() is batch
