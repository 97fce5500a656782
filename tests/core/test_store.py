"""Reading a source as of a revision, by range and by node, against keeping every state."""

import itertools
import random

import pytest

from muxd.api.events import EventType
from muxd.api.record import Record, key_of
from muxd.api.resource import Part
from muxd.api.selectors import LabelSelector
from muxd.core import moment, store
from muxd.core.listed import Identities
from muxd.core.progress import Semantics
from muxd.core.store import NODE, Store
from tests.core.records import make_source

NAMESPACES = ("a", "a-b", "b")
NODES = ("", "n1", "n2")
LABELS = [
    {key: value for key, value in zip("abcde", values, strict=True) if value}
    for values in itertools.product(("", "1", "2", "3"), repeat=5)
]
# They name more labels than a store indexes at once.
SELECTORS = [*map(LabelSelector.parse, ["a=1", "b in (1,3)", "c", "d=2,e", "a!=1,e=3", "!b"])]


def pod(rng, revision):
    namespace, name, node = rng.choice(NAMESPACES), rng.choice("wxyz"), rng.choice(NODES)
    fields = {NODE: node} if node else {}
    labels = rng.choice(LABELS)
    return Record(key_of(namespace, name), namespace, "", revision, labels, b"{}", fields)


class History:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        state = {record.key: record for record in (pod(self.rng, 1) for _ in range(6))}
        self.source, self.states = make_source(), {1: state}
        self.source.load(Store(state.values()), 1, Semantics())

    def write(self, count):
        for _ in range(count):
            revision = len(self.states) + 1
            record, state = pod(self.rng, revision), dict(self.states[revision - 1])
            if record.key in state and self.rng.random() < 0.4:
                self.source.apply(EventType.DELETED, record, revision)
                del state[record.key]
            else:
                kind = EventType.MODIFIED if record.key in state else EventType.ADDED
                self.source.apply(kind, record, revision)
                state[record.key] = record
            self.states[revision] = state


@pytest.mark.parametrize("seed", range(20))
def test_every_past_state_reads_as_it_was_while_the_source_moves_on(seed, monkeypatch):
    monkeypatch.setattr(moment, "RUN", 3)
    history = History(seed)
    history.write(40)
    rng, source = history.rng, history.source
    moments = {revision: source.cache.at(revision) for revision in history.states}
    source.log.trim(1 << 30)
    for revision, then in moments.items():
        state, found = history.states[revision], []
        namespace, node = rng.choice(["", *NAMESPACES]), rng.choice(NODES)
        after = rng.choice(["", *state])
        for run in then.runs(Part(namespace), after, node):
            found += run
            history.write(rng.randrange(2))
        assert found == [
            record
            for key, record in sorted(state.items())
            if key > after and namespace in ("", record.namespace)
            if node in ("", record.field(NODE))
        ]


@pytest.mark.parametrize("seed", range(20))
def test_reads_by_label_take_turns_while_indexes_are_built_and_dropped(seed, monkeypatch):
    monkeypatch.setattr(moment, "RUN", 2)
    monkeypatch.setattr(store, "_INDEXED_AT_ONCE", 2)
    monkeypatch.setattr(store, "_FEW", 0)
    history, reads = History(seed), []
    rng, cache = history.rng, history.source.cache
    for _ in range(1000):
        if len(reads) < 6:
            part = Part(rng.choice(["", "a"]), "", rng.choice(SELECTORS))
            at, after = rng.choice([*history.states][-5:]), rng.choice(["", "a/w"])
            wanted = [r for key, r in sorted(history.states[at].items()) if key > after]
            reads.append((part, wanted, cache.at(at).runs(part, after), []))
        part, wanted, runs, found = reads.pop(rng.randrange(len(reads)))
        if (run := next(runs, None)) is None:
            assert [*filter(part.covers, found)] == [*filter(part.covers, wanted)]
        else:
            reads.append((part, wanted, runs, found + run))
        history.write(rng.randrange(2))
    assert all(len(indexes) <= 4 for indexes in cache.store._by_label.values())


@pytest.mark.parametrize("seed", range(20))
def test_a_tally_follows_the_events_that_arrive_during_and_after_it(seed, monkeypatch):
    monkeypatch.setattr(moment, "RUN", 3)
    ahead, history = History(seed), History(seed)
    ahead.write(20)
    part = Part(random.Random(seed).choice(["", *NAMESPACES]))

    def identities(state):
        return {k: (r.uid, r.revision) for k, r in state.items() if part[0] in ("", r.namespace)}

    listed = Identities(identities(ahead.states[21]), 21, part)
    for _ in listed.tally(history.source.cache):
        history.write(len(history.states) < 10)
    for _ in range(25):
        held = identities(history.states[min(21, len(history.states))])
        expected = {key for key, _ in held.items() ^ listed.by_key.items()}
        assert set(listed.differences(history.source.cache)) == expected
        history.write(1)
    assert not expected
