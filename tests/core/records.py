from muxd.api.record import Record, key_of
from muxd.api.resource import Resource, Scope
from muxd.core.cache import HistoryBudget
from muxd.core.source import Observer, Source


def make_record(namespace, name, uid, revision, labels, body):
    return Record(key_of(namespace, name), namespace, uid, revision, labels, body)


def make_source(plural="pods", namespace="", history=None):
    resource = Resource(group="", plural=plural)
    return Source(resource, Scope(namespace), history or HistoryBudget(1 << 40), Observer())
