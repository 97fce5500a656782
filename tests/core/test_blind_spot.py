"""An object comes and goes while its watch lags, and a list passes over it."""

import pytest

from tests.core.scene import Client, Replica, read, tick
from tests.simulation.history import Cluster
from tests.simulation.wants import Selection

LIFE = ["ADDED a/brief 2", "DELETED a/brief 3"]


@pytest.fixture
def muxd():
    return Replica(Cluster(), "pods", "secrets")


def synced(*arguments, **options):
    client = Client(*arguments, **options)
    read(client)
    return client


def overlook(muxd):
    muxd.cluster.put("pods", "a/brief", tier="db")
    muxd.cluster.delete("pods", "a/brief")
    muxd.cluster.put("secrets", "a/y")
    muxd.watch("secrets").deliver()
    assert muxd.watch("pods").compare()


def test_whoever_was_told_past_it_is_reset_with_no_relist(muxd):
    client = synced(muxd, "pods", "secrets")
    overlook(muxd)
    assert read(client) == ["ADDED a/y 4"]

    muxd.watch("pods").deliver()
    assert read(client) == ["RESET late", "ADDED a/y 4", "SYNCED 4"]
    assert muxd.watch("pods").source.epoch == 1


def test_so_is_one_who_was_told_and_comes_back_afterwards(muxd):
    client = synced(muxd, "pods", "secrets")
    overlook(muxd)
    read(client)
    muxd.watch("pods").deliver()
    client.connect(muxd)
    assert read(client)[0] == "RESET late"


def test_whoever_passed_it_without_being_told_gets_it(muxd):
    client = synced(muxd, "pods", Selection("secrets", name="other"))
    overlook(muxd)
    assert read(client) == []
    assert client.reader.places[0].revision == 4

    muxd.watch("pods").deliver()
    assert read(client) == LIFE


@pytest.mark.parametrize(
    "others", [Selection("pods", "b"), Selection("pods", tier="web"), Selection("pods", name="x")]
)
def test_a_selector_that_excludes_it_is_not_concerned(muxd, others):
    client = synced(muxd, others, "secrets")
    overlook(muxd)
    assert tick(client) == ["ADDED a/y 4"]
    muxd.watch("pods").deliver()
    assert tick(client) == []


@pytest.mark.parametrize("selections", [["pods"], ["pods/a", "pods/b"]])
def test_to_a_watch_of_one_resource_it_is_simply_next(muxd, selections):
    client = synced(muxd, *selections)
    overlook(muxd)
    assert tick(client) == []
    muxd.watch("pods").deliver()
    assert read(client) == LIFE


def test_so_it_is_in_per_source_order(muxd):
    client = synced(muxd, "pods", "secrets", ordered=False)
    overlook(muxd)
    assert tick(client) == ["ADDED a/y 4", "BOOKMARK 4"]  # Of Secrets.
    muxd.watch("pods").deliver()
    assert read(client) == LIFE


def test_a_snapshot_of_one_resource_at_that_list_is_simply_later(muxd):
    overlook(muxd)
    client = Client(muxd, "pods")
    assert read(client) == ["SYNCED 4"]
    muxd.watch("pods").deliver()
    assert tick(client) == []


def test_half_of_the_life_takes_the_lists_proof_back(muxd):
    overlook(muxd)
    muxd.watch("pods").deliver(1)
    client = Client(muxd, "pods", minimum=4)
    assert read(client) == []
    assert not muxd.watch("pods").compare()
    muxd.watch("pods").deliver()
    assert read(client) == ["SYNCED 4"]


def test_an_object_that_outlives_the_list_that_lacked_it_ends_the_epoch(muxd):
    client, source = synced(muxd, "pods"), muxd.watch("pods").source
    overlook(muxd)
    muxd.watch("pods").deliver(1)
    with pytest.raises(Exception, match="an object that a list at revision 4 lacks"):
        source.bookmark(4)
    assert read(client) == ["RESET diverged"]
