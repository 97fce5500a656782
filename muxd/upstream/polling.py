"""Turns successive lists of a resource without usable revisions into events."""

import secrets

from msgspec.structs import replace

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.core.source import Source


def load(source: Source, records: list[Record]) -> None:
    # Each process polls at its own moments, so their histories cannot be compared. Counting from
    # a random number puts another's cursor outside this log, where it gets RESET.
    source.load(records, 2**62 + secrets.randbits(61))


def apply_differences(source: Source, records: list[Record]) -> None:
    def emit(kind: EventType, record: Record) -> None:
        source.apply(kind, replace(record, revision=0), source.frontier + 1)

    listed = {record.key: record for record in records}
    for held in list(source.objects(source.frontier)):
        if held.key not in listed or listed[held.key].uid != held.uid:
            emit(EventType.DELETED, held)
    for key in sorted(listed):
        if (known := source.store.get(key)) is None:
            emit(EventType.ADDED, listed[key])
        elif known.body != listed[key].body:
            emit(EventType.MODIFIED, listed[key])
