"""Coming back with a cursor, perhaps to a replica that knows less. Revisions start at 1."""

import pytest

from tests.core.scene import Client, Replica, needs, read, read_and_drop, tick
from tests.simulation.history import Cluster


@pytest.fixture
def etcd():
    return Cluster()


def test_a_deletion_while_away_comes_once_with_its_own_revision(etcd):
    muxd = Replica(etcd, "pods")
    client = Client(muxd, "pods")
    read(client)
    etcd.put("pods", "a/x")
    etcd.put("leases", "a/unwatched")
    etcd.delete("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read_and_drop(client, 1) == ["ADDED a/x 2"]

    client.connect(muxd)
    assert read(client) == ["DELETED a/x 4"]
    client.connect(muxd)
    assert read(client) == []


def test_a_cursor_inside_a_shared_revision_follows_arrival_not_key_order(etcd):
    for key in ("a/x", "a-b/x", "a/y"):
        etcd.put("events", key)
    muxd, other = Replica(etcd, "events"), Replica(etcd, "events")
    client = Client(muxd, "events")
    assert read(client) == ["ADDED a-b/x 3", "ADDED a/x 2", "ADDED a/y 4", "SYNCED 4"]
    etcd.delete("events", "a/y", "a/x", "a-b/x")
    muxd.watch("events").deliver()
    assert read_and_drop(client, 2) == ["DELETED a/y 5", "DELETED a/x 5"]

    client.connect(other)
    other.watch("events").deliver(1)
    assert tick(client) == []
    other.watch("events").deliver()
    assert read(client) == ["DELETED a-b/x 5"]


@pytest.fixture
def haunted(etcd):
    """A client holding a/x, on a replica whose list missed all of that object's life."""
    sighted, blind = Replica(etcd, "pods", "secrets"), Replica(etcd, "pods", "secrets")
    client = Client(sighted, "pods", "secrets")
    read(client)
    etcd.put("pods", "a/x")
    sighted.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2"]
    etcd.delete("pods", "a/x")
    etcd.put("secrets", "a/y")
    blind.watch("secrets").deliver()
    assert blind.watch("pods").compare()
    client.connect(blind)
    return client, blind, sighted


def test_a_resumed_client_does_not_rely_on_a_list_that_missed_what_it_holds(haunted):
    client, blind, sighted = haunted
    assert tick(client) == []
    assert needs(client) == ["CERTAIN pods 2"]
    assert not blind.watch("pods").compare(2)
    assert tick(client) == []

    client.connect(sighted)
    sighted.watch("pods").deliver()
    sighted.watch("secrets").deliver()
    assert read(client) == ["DELETED a/x 3", "ADDED a/y 4"]


def test_a_resume_point_that_can_no_longer_be_listed_waits_for_a_bookmark_if_any_come(haunted):
    client, blind, _ = haunted
    read(client)
    blind.watch("pods").source.progress.compacted = 2
    assert read(client) == []
    blind.watch("pods").source.no_bookmarks = True
    assert read(client) == ["RESET expired", "ADDED a/y 4", "SYNCED 4"]


def test_other_resources_events_on_top_of_a_list_do_not_make_a_resume_point_certain(etcd):
    sighted, blind = Replica(etcd, "pods", "secrets"), Replica(etcd, "pods", "secrets")
    client = Client(sighted, "pods", "secrets")
    read(client)
    etcd.put("leases", "a/unwatched")
    assert blind.watch("pods").compare()
    etcd.put("secrets", "a/y")
    blind.watch("secrets").deliver()
    sighted.watch("secrets").deliver()
    sighted.watch("pods").bookmark()
    assert read(client) == ["ADDED a/y 3"]
    etcd.put("secrets", "a/z")
    blind.watch("secrets").deliver()

    client.connect(blind)
    assert blind.watch("pods").source.progress.frontier == 4
    assert read(client) == []
    assert needs(client) == ["CERTAIN pods 3"]

    assert blind.watch("pods").compare(3)
    assert read(client) == ["ADDED a/z 4"]


def test_a_client_ends_without_an_object_that_a_list_and_later_events_stepped_over(etcd):
    sighted, blind = Replica(etcd, "pods", "secrets"), Replica(etcd, "pods", "secrets")
    client = Client(sighted, "pods", "secrets")
    read(client)
    etcd.put("pods", "a/x")
    etcd.put("secrets", "a/y")
    for watch in sighted.watches:
        watch.deliver()
    assert read(client) == ["ADDED a/x 2", "ADDED a/y 3"]
    etcd.delete("pods", "a/x")
    assert blind.watch("pods").compare()
    etcd.put("secrets", "a/z")
    blind.watch("secrets").deliver()
    assert blind.watch("pods").source.progress.frontier == 5

    client.connect(blind)
    assert tick(client) == []
    blind.watch("pods").deliver()
    assert read(client) == ["RESET late", "ADDED a/y 3", "ADDED a/z 5", "SYNCED 5"]


def test_an_interrupted_reset_never_takes_a_client_back_in_time(etcd):
    muxd, lagging = Replica(etcd, "pods"), Replica(etcd, "pods")
    client = Client(muxd, "pods")
    read(client)
    etcd.put("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2"]
    muxd.watch("pods").relist()
    assert read_and_drop(client, 1) == ["RESET relisted"]

    client.connect(lagging)
    assert read(client) == ["RESET snapshot"]
    assert needs(client) == ["SNAPSHOT pods 2"]
    lagging.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2", "SYNCED 2"]


def test_a_cursor_from_before_the_log_is_a_reset(etcd):
    client = Client(Replica(etcd, "pods"), "pods")
    read(client)
    etcd.put("pods", "a/x")
    client.connect(Replica(etcd, "pods"))
    assert read(client) == ["RESET expired", "ADDED a/x 2", "SYNCED 2"]


def test_a_minimum_revision_ahead_of_the_cluster_is_dropped(etcd):
    muxd = Replica(etcd, "pods")
    client = Client(muxd, "pods", minimum=99)
    assert read(client) == []
    assert needs(client) == ["SNAPSHOT pods 99"]
    client.reader.not_reached(muxd.watch("pods").source, 1)
    assert read(client) == ["SYNCED 1"]


def test_a_cursor_ahead_of_the_cluster_is_a_reset(etcd):
    etcd.put("pods", "a/x")
    client = Client(Replica(etcd, "pods"), "pods")
    read(client)
    restored = Replica(Cluster(), "pods")
    client.connect(restored)
    reader = client.reader
    assert read(client) == []
    assert needs(client) == ["EXISTS pods 2"]

    reader.not_reached(restored.watch("pods").source, 1)
    (reset,), (synced,) = reader.read().events, reader.read().events
    assert (reset.reason, synced.revision) == ("ahead", 1)


def test_a_reader_that_overtakes_a_fresh_read_is_not_ahead_of_the_cluster(etcd):
    muxd = Replica(etcd, "pods")
    client = Client(muxd, "pods")
    read(client)
    client.reader.owe_bookmark(muxd.watch("pods").source, 99)
    answer = etcd.revision("pods")
    etcd.put("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read(client) == ["ADDED a/x 2"]

    client.reader.not_reached(muxd.watch("pods").source, answer)
    assert read(client) == []
    assert needs(client) == []
