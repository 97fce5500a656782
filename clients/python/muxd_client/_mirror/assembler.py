"""Turns batches of events into commits, each of which ends on a whole revision."""

import json
from collections.abc import Iterable, Iterator

from muxd_client._mirror.store import Change, Store, Write
from muxd_client._results import Key, Object, decode_object
from muxd_client._wide import revision_of
from muxd_client.v1 import muxd_pb2 as pb

_WRITES = (pb.EVENT_TYPE_ADDED, pb.EVENT_TYPE_MODIFIED, pb.EVENT_TYPE_DELETED)
_EVENTS = ("events", "events.events.k8s.io")


class Assembler:
    def __init__(self, store: Store) -> None:
        self.synced = False  # There has been a whole snapshot.
        self.awaiting = "waiting for the first snapshot"  # Empty unless one is due.
        self.unfinished = 0  # The revision that is held back until it is known to be whole.
        self._store = store
        self._writes: list[Write] = []  # An unfinished snapshot, or an unfinished revision.

    def apply(self, events: Iterable[pb.Event]) -> Iterator[list[Change]]:
        """Yields the changes of each commit, once it is made."""
        for event in events:
            kind = event.type
            if kind in _WRITES:
                self._writes.append(Write(decode_object(event), kind == pb.EVENT_TYPE_DELETED))
            elif kind == pb.EVENT_TYPE_BOOKMARK and not self.awaiting:
                yield self._commit(len(self._writes), revision_of(event))
            elif kind == pb.EVENT_TYPE_RESET:
                yield from self._commit_whole_revisions()
                self._writes = []
                self.awaiting = f"waiting for a snapshot after a reset: {event.message}"
            elif kind == pb.EVENT_TYPE_SYNCED:
                if self.synced:
                    self._writes = list(self._difference())
                changes = self._commit(len(self._writes), revision_of(event))
                self.synced, self.awaiting = True, ""
                yield changes
        yield from self._commit_whole_revisions()
        self.unfinished = 0 if self.awaiting else self._last_revision()

    def _last_revision(self) -> int:
        return self._writes[-1].object.revision if self._writes else 0

    def _commit_whole_revisions(self) -> Iterator[list[Change]]:
        if not self.awaiting and (count := len(self._writes) - self._open_tail()):
            yield self._commit(count, self._writes[count - 1].object.revision)

    def _open_tail(self) -> int:
        """How many of the last writes are of a revision that the next batch may continue.

        Events that expire together share a revision. An aggregated API's objects may too, but a
        client cannot tell those from others until it sees two that do.
        """
        if not (revision := self._last_revision()):
            return 0
        earlier = (n for n, w in enumerate(reversed(self._writes)) if w.object.revision != revision)
        count, last = next(earlier, len(self._writes)), self._writes[-1]
        return count if count > 1 or (last.deleted and last.object.resource in _EVENTS) else 0

    def _commit(self, count: int, revision: int) -> list[Change]:
        writes, self._writes = self._writes[:count], self._writes[count:]
        return self._store.commit(writes, revision)

    def _difference(self) -> Iterator[Write]:
        """What turns the store into the snapshot."""
        held: dict[Key, Object] = {item.key: item for item in self._store.objects()}
        kept = {write.object.key for write in self._writes}
        yield from (Write(item, True) for key, item in held.items() if key not in kept)
        yield from (w for w in self._writes if not _same(held.get(w.object.key), w.object))


def _same(old: Object | None, new: Object) -> bool:
    if old is None or (old.uid, old.revision) != (new.uid, new.revision):
        return False
    # A polled object has no revision, and a restored etcd uses revisions again. Bytes alone do
    # not settle it either, since a list and a watch can order an object's fields differently.
    return old.raw == new.raw or bool(json.loads(old.raw) == json.loads(new.raw))
