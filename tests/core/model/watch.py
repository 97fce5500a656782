"""A real Source, fed from the true history as slowly and as unreliably as the caller likes."""

from muxd.api.events import EventType, Reason
from muxd.api.record import Record
from muxd.core.log import History
from muxd.core.source import Contradiction, Source
from tests.core.model.cluster import AGGREGATED, EVENTS, Cluster, Write


class Watch:
    def __init__(
        self, cluster: Cluster, history: History, resource: str, namespace: str, name: str
    ):
        self.cluster, self.resource, self.namespace = cluster, resource, namespace
        self.source = Source(name, resource, history)
        self.source.shared = resource in (EVENTS, AGGREGATED)
        self.source.exclusive = resource != AGGREGATED
        self.open = False  # If not, only a relist revives it.
        # The blind spot: by UID, the epoch in which a matching list overlooked the object.
        self.overlooked: dict[str, int] = {}
        # Counts of the resource's writes. After a cut, the first falls behind the second.
        self._sent = self._applied = 0

    def __str__(self) -> str:
        return self.source.name

    def relist(self, revision: int | None = None) -> None:
        revision = revision or self.cluster.revision(self.resource)
        self.cluster.note("list", self, revision)
        if self.open:
            self.source.ending = (Reason.RELISTED, "it could not be proved complete")
        self.source.load(self._state(revision), revision)
        self.open = True
        self._sent = self._applied = self._count(revision)

    def cut(self) -> None:
        """Drop the connection, and reopen it from what the stream itself proved."""
        if not self.open:
            return
        if self.source.stream < self.cluster.compacted(self.resource):
            self.cluster.note("410", self)
            self.source.ending = (Reason.RELISTED, "too old")
            self.open = False
            return
        in_transit = self._in_transit()
        torn = in_transit and in_transit[0].revision == self.source.log.newest
        self.cluster.note("cut inside a revision" if torn else "cut", self)
        self._sent = self._count(self.source.stream)

    def deliver(self, limit: int | None = None) -> bool:
        """Apply the next events, or all of them. False if there were none."""
        writes = self._in_transit()[:limit] if self.open else []
        for write in writes:
            self._sent = self.cluster.writes(self.resource).index(write, self._sent) + 1
            self.cluster.note("replay" if self._sent <= self._applied else "event", self, write)
            self._applied = max(self._applied, self._sent)
            blind = self.overlooked.get(write.record.uid) == self.source.epoch
            try:
                self.source.apply(write.kind, write.record, write.revision)
            except Contradiction as error:
                assert blind and error.reason is Reason.LATE, f"false alarm: {error}"
                assert not error.disorder, "an orderly stream was blamed"
                self.cluster.note("late event", self)
                self.open = False
                break
        return bool(writes)

    def bookmark(self, lag: int = 0) -> None:
        """Send the highest bookmark that is true, less some lag."""
        if self.open:
            ahead = self._in_transit()
            revision = ahead[0].revision - 1 if ahead else self.cluster.revision(self.resource)
            self.cluster.note("upstream bookmark", self, revision - lag)
            self.source.bookmark(revision - lag)

    def compare(self, revision: int | None = None) -> bool:
        """Answer a list that was read at a revision, however long ago."""
        revision = revision or self.cluster.revision(self.resource)
        listed = {record.key: (record.uid, record.revision) for record in self._state(revision)}
        try:
            matched = self.source.compare(listed, revision)
        except Contradiction as error:
            raise AssertionError(f"false alarm: {error}") from error
        self.cluster.note("list matches" if matched else "list differs", self, revision)
        if matched:
            unseen = self.cluster.writes(self.resource)[self._applied : self._count(revision)]
            born = {w.record.uid for w in unseen if w.kind is EventType.ADDED}
            died = {w.record.uid for w in unseen if w.kind is EventType.DELETED}
            self.overlooked |= dict.fromkeys(born & died, self.source.epoch)
        return matched

    def _covers(self, record: Record) -> bool:
        return self.namespace in ("", record.namespace)

    def _state(self, revision: int) -> list[Record]:
        return list(filter(self._covers, self.cluster.state(self.resource, revision).values()))

    def _in_transit(self) -> list[Write]:
        writes = self.cluster.writes(self.resource)[self._sent :]
        return [write for write in writes if self._covers(write.record)]

    def _count(self, revision: int) -> int:
        return sum(write.revision <= revision for write in self.cluster.writes(self.resource))
