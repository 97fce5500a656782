"""Reading a source as of a revision, by range and by node, against keeping every state."""

import random

import pytest

from muxd.api.events import EventType
from muxd.api.record import Record, key_of
from muxd.core.cache import NODE
from muxd.core.progress import Semantics
from tests.core.records import make_source

NAMESPACES = ("a", "a-b", "b")
NODES = ("", "n1", "n2")


def pod(rng, revision):
    namespace, name, node = rng.choice(NAMESPACES), rng.choice("wxyz"), rng.choice(NODES)
    fields = {NODE: node} if node else {}
    return Record(key_of(namespace, name), namespace, name, "", revision, {}, b"{}", fields)


@pytest.mark.parametrize("seed", range(20))
def test_every_past_state_reads_as_it_was(seed):
    rng = random.Random(seed)
    state = {record.key: record for record in (pod(rng, 1) for _ in range(6))}
    source = make_source()
    source.load(state.values(), 1, Semantics())
    states = {1: dict(state)}
    for revision in range(2, 40):
        record = pod(rng, revision)
        if record.key in state and rng.random() < 0.4:
            source.apply(EventType.DELETED, record, revision)
            del state[record.key]
        else:
            kind = EventType.MODIFIED if record.key in state else EventType.ADDED
            source.apply(kind, record, revision)
            state[record.key] = record
        states[revision] = dict(state)

    for revision, state in states.items():
        namespace, node = rng.choice(["", *NAMESPACES]), rng.choice(NODES)
        after = rng.choice(["", *state])
        assert list(source.cache.objects(revision, namespace, after, node)) == [
            record
            for key, record in sorted(state.items())
            if key > after and namespace in ("", record.namespace)
            if node in ("", record.field(NODE))
        ]
