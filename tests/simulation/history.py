"""The true history, kept in the most obvious way."""

import json
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.resource import Resource

# Events share revisions when they expire together. An aggregated API counts its own.
EVENTS, CUSTOM, AGGREGATED, POLLED = "events", "widgets.a.test", "apps.b.test", "gauges.c.test"
RESOURCES = {
    resource.name: resource
    for resource in (
        Resource(group="", version="v1", plural="pods", kind="Pod"),
        Resource(group="", version="v1", plural="secrets", kind="Secret"),
        Resource(group="", version="v1", plural="leases", kind="Lease"),
        Resource(group="", version="v1", plural="events", kind="Event"),
        Resource(group="a.test", version="v1", plural="widgets", kind="Widget"),
        Resource(group="b.test", version="v1", plural="apps", kind="App"),
        Resource(group="c.test", version="v1", plural="gauges", kind="Gauge", watchable=False),
    )
}


class Write(NamedTuple):
    revision: int
    kind: EventType
    record: Record
    previous: Record | None

    def __str__(self) -> str:
        return f"{self.kind.name} {self.record.key} {self.revision}"


def store_of(resource: str) -> str:
    return resource if resource in (AGGREGATED, POLLED) else "etcd"


class Cluster:
    def __init__(self, padding: int = 0) -> None:
        self.generation = 0  # It is another cluster whenever this rises.
        self.stride: Callable[[], int] = lambda: 1  # From one revision to the next.
        self.clock: Callable[[], float] = lambda: 0
        self.on_write: Callable[[str], None] = lambda resource: None
        self.story: list[tuple] = []
        self.reached: Counter[str] = Counter()
        self._padding = "x" * padding
        self._writes: dict[str, list[Write]] = {resource: [] for resource in RESOURCES}
        self._undone: set[tuple[str, str, int]] = set()
        self._begin()

    def note(self, case: str, who: object = "", detail: object = "") -> None:
        """Count a case, and keep it for the story of a failure."""
        self.reached[case] += 1
        self.story.append((self.clock(), who, case, detail))

    def writes(self, resource: str) -> list[Write]:
        return self._writes[resource]

    def revision(self, resource: str) -> int:
        return self._revisions[store_of(resource)]

    def compacted(self, resource: str) -> int:
        """The oldest revision that can be listed or watched from."""
        return self._compacted[store_of(resource)]

    def compact(self, resource: str, revision: int) -> None:
        self._compacted[store_of(resource)] = max(revision, self.compacted(resource))
        self.note("compaction", store_of(resource), revision)

    def restore(self, back: int, *, bump: bool) -> None:
        """Put etcd back by some writes. Without `bump`, their revisions are used again."""
        ours = {r: writes for r, writes in self._writes.items() if store_of(r) == "etcd"}
        revisions = sorted({1, *(write.revision for w in ours.values() for write in w)})
        kept = revisions[max(0, len(revisions) - 1 - back)]
        for resource, writes in ours.items():
            while writes and writes[-1].revision > kept:
                write = writes.pop()
                self._undone.add((resource, write.record.key, write.revision))
        self._revisions["etcd"] = self._revisions["etcd"] + 10_000 if bump else kept
        self._compacted["etcd"] = (
            self._revisions["etcd"] if bump else min(kept, self._compacted["etcd"])
        )
        self.note("bumped restore" if bump else "restore", "etcd", f"to {kept}")

    def replace(self) -> None:
        self.generation += 1
        for writes in self._writes.values():
            writes.clear()
        self._begin()
        self.note("another cluster")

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

    def annotate(self, resource: str, key: str, annotations: dict[str, str]) -> Record:
        """As a patch does, it takes no revision if it changes nothing."""
        record = self.state(resource)[key]
        if json.loads(record.body)["metadata"].get("annotations") != annotations:
            self._commit(resource, (key,), record.labels, annotations)
        return self.state(resource)[key]

    def delete(self, resource: str, *keys: str) -> int:
        return self._commit(resource, keys, None)

    def _begin(self) -> None:
        self._revisions = {"etcd": 1, AGGREGATED: 10**9, POLLED: 1}
        self._compacted = dict(self._revisions)

    def _commit(self, resource: str, keys: tuple[str, ...], labels, annotations=None) -> int:
        revision, state = self.revision(resource) + self.stride(), self.state(resource)
        # Two states of an object under one revision look alike to any list. See docs/guarantees.md.
        while any((resource, key, revision) in self._undone for key in keys):
            revision += 1
        self._revisions[store_of(resource)] = revision
        for key in keys:
            previous = state.get(key)
            if labels is None:
                kind, kept = EventType.DELETED, state[key].labels
            else:
                kind, kept = EventType.MODIFIED if previous else EventType.ADDED, labels
            uid = previous.uid if previous else f"{self.generation}:{key}@{revision}"
            record = self._record(RESOURCES[resource], key, uid, revision, kept, annotations)
            self.writes(resource).append(Write(revision, kind, record, previous))
            self.note("write", resource, f"{kind.name} {key} {revision} {kept or ''}")
        self.on_write(resource)
        return revision

    def _record(self, resource: Resource, key: str, uid: str, revision: int, labels, notes):
        namespace, name = key.split("/")
        metadata = {"namespace": namespace, "name": name, "uid": uid, "labels": labels}
        metadata |= {"annotations": notes} if notes else {}
        metadata["resourceVersion" if resource.watchable else "generation"] = str(revision)
        head = {"kind": resource.kind, "apiVersion": resource.api_version, "metadata": metadata}
        body = f'{json.dumps(head)[:-1]}, "padding": "{self._padding}"}}'.encode()
        return Record(key, namespace, uid, revision, labels, body)
