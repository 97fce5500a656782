"""A lane's marks are a shortcut, which must never change what a reader sees."""

import json
import random

import pytest

from muxd.api.events import EventType
from muxd.core.cursor import Place
from muxd.core.feed import ObjectEvent
from muxd.core.lane import Lane
from muxd.core.progress import Semantics
from muxd.core.store import Store
from tests.core.records import make_record, make_source
from tests.core.scene import Replica
from tests.simulation.history import Cluster
from tests.simulation.wants import Selection


@pytest.mark.parametrize("budget", [20_000, 100_000, 1 << 30])
@pytest.mark.parametrize(
    "selection",
    [Selection("pods"), Selection("pods", "a"), Selection("pods", "", "web", "x")],
    ids=["all", "namespace", "name and label"],
)
def test_marks_give_every_matching_change_or_say_that_some_are_gone(selection, budget):
    rng, etcd = random.Random(0), Cluster()
    watch = Replica(etcd, "pods", budget=budget).watch("pods")
    lane = Lane(watch.source, selection.filter())
    for i in range(300):
        if i == 20:
            lane.attach(lambda: None)
        etcd.put("pods", rng.choice(["a/x", "a/y", "a-b/x"]), tier=rng.choice(["web", "db"]))
        watch.deliver()

    matching = [
        write.revision
        for write in etcd.writes("pods")
        if selection.matches(write.record) or selection.matches(write.previous)
    ]
    assert lane.newest == matching[-1]
    for revision in range(1, 302):
        place = Place(revision)
        if lane.reaches(place):
            given = [change.revision for change in lane.changes(place) if lane.transition(change)]
            assert given == [later for later in matching if later > revision]
        else:
            assert revision < watch.source.log.start


def test_a_lane_is_notified_of_its_own_changes_and_of_relists_until_it_detaches():
    etcd = Cluster()
    watch = Replica(etcd, "pods").watch("pods")
    lane, calls = Lane(watch.source, Selection("pods", "a").filter()), []
    lane.attach(lambda: calls.append(etcd.revision("pods")))
    for key in ("a/x", "a-b/x"):
        etcd.put("pods", key)
        watch.deliver()
    etcd.put("leases", "a/unwatched")
    watch.relist()
    lane.detach()
    etcd.put("pods", "a/x")
    watch.deliver()

    assert calls == [2, 4, 4]  # It is discarded, and then loaded.
    assert list(watch.source.lanes) == []


def test_an_object_that_leaves_shows_its_old_body_with_the_new_revision():
    def pod(revision, tier):
        metadata = {"name": "x", "resourceVersion": str(revision), "labels": {"tier": tier}}
        body = json.dumps({"kind": "Pod", "apiVersion": "v1", "metadata": metadata, "spec": tier})
        return make_record("a", "x", "uid", revision, {"tier": tier}, body.encode())

    source = make_source()
    source.load(Store([pod(2, "web")]), 2, Semantics())
    source.apply(EventType.MODIFIED, pod(3, "db"), 3)
    lane = Lane(source, Selection("pods", tier="web").filter())
    (change,) = lane.changes(Place(2))
    event = ObjectEvent(lane.transition(change), lane, change.record, change)

    expected = json.loads(pod(3, "web").body)
    assert (event.type, event.left_selector) == (EventType.DELETED, True)
    assert json.loads(event.body(metadata_only=False)) == expected
    assert event.previous(metadata_only=False) == pod(2, "web").body
    del expected["spec"]
    assert json.loads(event.body(metadata_only=True)) == expected
