"""The log's budget, reading the past, and what is kept while objects churn."""

import gc
import random
import sys
import types

import pytest

from muxd.api.events import EventType
from muxd.api.resource import Part
from muxd.api.work import finish
from muxd.core.cache import HistoryBudget
from muxd.core.listed import Identities
from muxd.core.progress import REMEMBERED_REVISIONS, Semantics
from muxd.core.source import Source
from muxd.core.store import Store
from tests.core.records import make_record, make_source
from tests.core.scene import Client, Replica, read
from tests.simulation.history import Cluster
from tests.simulation.wants import Selection, Wants

KEYS = [f"{namespace}/{name}" for namespace in ("a", "a-b", "a0", "b") for name in "xy"]


def loaded(history: HistoryBudget, *, shared: bool = False) -> Source:
    source = make_source(history=history)
    source.load(Store(), 1, Semantics(shared=shared))
    return source


def add(source: Source, revision: int, name: str = "", size: int = 488) -> None:
    """By default, at a cost of 1,000 bytes."""
    record = make_record("a", name or str(revision), "uid", revision, {}, bytes(size))
    source.apply(EventType.ADDED, record, revision)


def revisions(source: Source) -> list[int]:
    return [change.revision for change in source.log.after(0)]


def test_the_largest_log_pays_for_the_budget():
    history = HistoryBudget(10_000)
    quiet, busy = loaded(history), loaded(history)
    add(quiet, 2)
    for revision in range(3, 100):
        add(busy, revision)
        assert history.bytes == quiet.log.bytes + busy.log.bytes <= 10_000
    assert revisions(quiet) == [2]
    assert revisions(busy) == list(range(busy.log.start + 1, 100))
    assert len(revisions(busy)) >= 8


def test_a_shared_revision_is_dropped_whole():
    source = loaded(HistoryBudget(4_000), shared=True)
    for revision, name in [(2, "u"), (2, "v"), (2, "w"), (3, "x"), (4, "y")]:
        add(source, revision, name)
    assert (source.log.start, revisions(source)) == (2, [3, 4])


def test_the_newest_revision_outlives_any_budget_so_that_its_replay_is_known():
    source = loaded(HistoryBudget(0), shared=True)
    for name in "xyxy":
        add(source, 2, name)
    assert revisions(source) == [2, 2]


def test_an_encoding_is_made_once_and_counted_while_its_change_is_kept():
    history = HistoryBudget(2_500)
    source = loaded(history)
    add(source, 2)
    (change,) = source.log.at(2)
    encoded = source.log.encoding(change, "form", lambda: bytes(100))
    assert source.log.encoding(change, "form", pytest.fail) is encoded
    assert history.bytes == 1_100

    add(source, 3)
    add(source, 4)
    source.log.encoding(change, "another form", lambda: bytes(100))
    assert (revisions(source), history.bytes) == ([3, 4], 2_000)


def test_a_discarded_source_gives_its_share_back():
    history = HistoryBudget(10_000)
    source = loaded(history)
    add(source, 2)
    source.discard(source.ending[0], "gone")
    assert (history.bytes, history.logs, source.cache.store.bytes) == (0, {}, 0)


@pytest.mark.parametrize("seed", range(10))
def test_reading_the_past_equals_replaying_it(seed):
    rng, etcd = random.Random(seed), Cluster()
    watch = Replica(etcd, "events", budget=30_000).watch("events")
    for _ in range(60):
        live = list(etcd.state("events"))
        if live and rng.random() < 0.3:
            etcd.delete("events", *rng.sample(live, rng.randint(1, len(live))))
        else:
            etcd.put("events", rng.choice(KEYS))
    watch.deliver()

    source = watch.source
    assert 1 < source.log.start < 50
    for revision in range(source.log.start, source.log.newest + 1):
        truth = etcd.state("events", revision)
        moment = source.cache.at(revision)
        assert [finish(moment.get(key)) for key in KEYS] == list(map(truth.get, KEYS))
        for namespace in ("", "a", "a-b"):
            for after in ("", *KEYS):
                keys = sorted((key for key in truth if key > after), key=str.encode)
                expected = [truth[key] for key in keys if namespace in ("", truth[key].namespace)]
                assert [r for run in moment.runs(Part(namespace), after) for r in run] == expected
                assert finish(moment.count(namespace, after)) == len(expected)


def weight(root: object) -> int:
    """The bytes of data that an object keeps alive."""
    seen, queue, total = set(), [root], 0
    while queue:
        item = queue.pop()
        if id(item) not in seen and not isinstance(item, type | types.FunctionType | Cluster):
            seen.add(id(item))
            total += sys.getsizeof(item)
            queue += gc.get_referents(item)
    return total


def test_nothing_grows_while_objects_and_subscribers_come_and_go():
    etcd = Cluster()
    muxd = Replica(etcd, "pods", "secrets", budget=20_000)
    pods, secrets = (watch.source for watch in muxd.watches)
    reader, revision = Client(muxd, "pods", "secrets").reader, 1

    def churn(rounds: int) -> int:
        nonlocal revision
        for _ in range(rounds):
            name = f"pod-{revision}"
            visitor = muxd.feed(wants := Wants((Selection("pods", name=name),)))
            for kind in (EventType.ADDED, EventType.DELETED):
                revision += 1
                pods.apply(kind, make_record("a", name, name, revision, {}, b"{}"), revision)
            assert visitor.lanes[0].newest == revision
            muxd.sweep(wants)
            assert secrets.compare(Identities({}, revision))
            assert reader.read()
        return weight(reader)

    # Long enough to fill everything that is merely bounded.
    assert churn(REMEMBERED_REVISIONS) * 1.05 > churn(1_100)


def test_a_reader_outlasts_the_log_if_nothing_in_it_was_for_that_reader():
    etcd = Cluster()
    muxd = Replica(etcd, "pods", budget=2_000)
    narrow, broad = Client(muxd, "pods/a"), Client(muxd, "pods")
    assert read(narrow) == read(broad) == ["SYNCED 1"]
    for _ in range(10):
        etcd.put("pods", "b/noisy")
    muxd.watch("pods").deliver()
    assert muxd.notified == {broad.reader.feed}

    etcd.put("pods", "a/x")
    muxd.watch("pods").deliver()
    assert read(narrow) == ["ADDED a/x 12"]
    assert read(broad)[0] == "RESET expired"
