"""The true history, kept in the most obvious way."""

from collections import Counter
from typing import NamedTuple

from muxd.api.events import EventType
from muxd.api.record import Record
from tests.core.records import make_record

# Events share revisions when they expire together. An aggregated API counts its own.
EVENTS, AGGREGATED = "events", "apps"


class Write(NamedTuple):
    revision: int
    kind: EventType
    record: Record
    previous: Record | None

    def __str__(self) -> str:
        return f"{self.kind.name} {self.record.key} {self.revision}"


def storage_of(resource: str) -> str:
    return "aggregated" if resource == AGGREGATED else "etcd"


class Cluster:
    def __init__(self, body: bytes = b"") -> None:
        self._body = body
        self._revisions = {"etcd": 1, "aggregated": 1}
        self._compacted = dict(self._revisions)
        self._writes: dict[str, list[Write]] = {}
        self.story: list[str] = []
        self.reached: Counter[str] = Counter()

    def note(self, case: str, who: object = "", detail: object = "") -> None:
        """Count a case, and keep it for the story of a failure."""
        self.reached[case] += 1
        self.story.append(f"{who}: {case} {detail}")

    def writes(self, resource: str) -> list[Write]:
        return self._writes.setdefault(resource, [])

    def revision(self, resource: str) -> int:
        return self._revisions[storage_of(resource)]

    def compacted(self, resource: str) -> int:
        """The oldest revision that can be listed or watched from."""
        return self._compacted[storage_of(resource)]

    def compact(self, resource: str, revision: int) -> None:
        self._compacted[storage_of(resource)] = max(revision, self.compacted(resource))
        self.note("compaction", storage_of(resource), revision)

    def state(self, resource: str, revision: int | None = None) -> dict[str, Record]:
        records = {}
        for write in self.writes(resource):
            if revision is not None and write.revision > revision:
                break
            if write.kind is EventType.DELETED:
                del records[write.record.key]
            else:
                records[write.record.key] = write.record
        return records

    def put(self, resource: str, *keys: str, **labels: str) -> int:
        """Create or update objects, all at one revision."""
        return self._commit(resource, keys, labels)

    def delete(self, resource: str, *keys: str) -> int:
        return self._commit(resource, keys, None)

    def _commit(self, resource: str, keys: tuple[str, ...], labels: dict[str, str] | None) -> int:
        self._revisions[storage_of(resource)] += 1
        revision, state = self.revision(resource), self.state(resource)
        for key in keys:
            previous = state.get(key)
            if labels is None:
                kind, kept = EventType.DELETED, state[key].labels
            else:
                kind, kept = EventType.MODIFIED if previous else EventType.ADDED, labels
            uid = previous.uid if previous else f"{key}@{revision}"
            record = make_record(*key.split("/"), uid, revision, kept, self._body)
            self.writes(resource).append(Write(revision, kind, record, previous))
            self.note("write", resource, f"{kind.name} {key} {revision} {kept or ''}")
        return revision
