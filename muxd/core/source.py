"""One backing watch: its objects, its log, and how far that log is proved complete.

Four revisions describe what a source knows, and within an epoch none of them ever falls:

    stream <= sure <= frontier <= head

    stream    Proved by its own events and bookmarks. The watch is reopened from here.
    sure      Also by other resources' events. Nothing at or below it can be missing.
    frontier  Also by lists. A list cannot see an object that came and went while the stream
              lagged, so an event may still turn up at or below this. That ends the epoch.
    head      The cluster is known to have reached it.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain

from muxd.api.events import EventType, Reason
from muxd.api.record import MAX_REVISION, Record
from muxd.core.domain import Domain
from muxd.core.index import LaneIndex
from muxd.core.log import Change, History, Log
from muxd.core.store import NODE, Store


class Contradiction(Exception):
    """Upstream said something that the source's state rules out. That state is now discarded."""

    def __init__(self, reason: Reason, message: str, *, disorder: bool) -> None:
        super().__init__(message)
        self.reason = reason
        self.disorder = disorder  # The stream went back in time by itself, whatever lists said.


class Source:
    derived = False  # Its events are computed from other sources', and only as sure as those.

    def __init__(self, name: str, storage: str, history: History) -> None:
        self.name = name
        self.storage = storage
        self.store = Store()
        self.log = Log(history)
        self.lanes = LaneIndex()
        self.domain = Domain(self)
        self.on_advance: Callable[[], None] = lambda: None

        # Whoever feeds the source sets these before it loads.
        self.shared = False  # Several of its changes may have one revision.
        self.exclusive = True  # No other resource can have a revision that it has.
        self.polled = False  # Its revisions are made up, and mean nothing outside this process.

        self.serving = False
        self.epoch = 0  # A reader cannot continue from one epoch into another.
        self.ending = (Reason.RELISTED, "")  # Why the last epoch ended.
        self.stream = self.sure = self.frontier = self.head = 0
        self.recoverable_after = MAX_REVISION  # Its log may be extended back to any later revision.
        self.compacted = 0  # Upstream could not list at this revision.
        self._matched: deque[int] = deque(maxlen=1024)  # Where lists have proved it.
        self._readable: deque[int] = deque(maxlen=64)  # Where lists that prove nothing matched.

    def load(self, records: Iterable[Record], revision: int) -> None:
        """Begin an epoch with the whole state at a revision."""
        self.epoch += 1
        self.store = Store(records)
        self.log.restart(revision)
        self.stream = self.sure = self.frontier = self.head = revision
        self.compacted, self.recoverable_after = 0, MAX_REVISION
        self._matched.clear()
        self._readable.clear()
        # It may be stored somewhere else by now.
        self.domain.members.remove(self)
        self.domain = Domain(self)
        self.serving = revision > 0
        self.lanes.restart()

    def discard(self, reason: Reason, message: str) -> None:
        """End the epoch now, and serve nothing until the next load."""
        self.ending = (reason, message)
        self.load((), 0)

    def apply(self, kind: EventType, record: Record, revision: int) -> None:
        """Take the stream's next event."""
        deleted = kind is EventType.DELETED
        if revision <= self.log.newest or revision <= self.frontier:
            if (twin := self.log.find(revision, record.key)) and _kind(twin) is kind:
                return  # A replay.
            if twin or revision <= self.frontier:
                raise self._contradict(
                    Reason.LATE,
                    f"an event at revision {revision} arrived after {self.frontier} was passed",
                    disorder=revision <= self.stream and not deleted,
                )
        previous = self.store.get(record.key)
        if (previous is None) != (kind is EventType.ADDED):
            held = "already" if previous else "never"
            raise self._contradict(
                Reason.DIVERGED, f"{kind.name} at revision {revision} is for an object {held} seen"
            )

        if deleted:
            self.store.remove(record.key)
        else:
            self.store.put(record)
        self._readable.clear()
        change = Change(revision, record, previous, deleted)
        self.log.append(change)
        self.lanes.offer(change)
        self.bookmark(revision - 1 if self.shared else revision)
        self.head = max(self.head, revision)
        if self.exclusive:
            self.domain.claim(revision, self.storage)

    def bookmark(self, revision: int) -> None:
        """Take the stream's word that it has sent everything through a revision."""
        if revision > self.stream:
            self.stream = revision
            self.advance()

    def compare(
        self, listed: Mapping[str, tuple[str, int]], revision: int, *, as_proof: bool = True
    ) -> bool:
        """Take a list's UIDs and revisions by key. If they match, they prove its revision."""
        self.head = max(self.head, revision)
        if not self.serving or revision < self.log.start:
            return False
        if listed == self.identities(revision):
            (self._matched if as_proof else self._readable).append(revision)
            self.advance(revision if as_proof else 0)
            return True
        if revision <= self.sure:
            raise self._contradict(
                Reason.DIVERGED, f"a list at revision {revision} differs from what the watch sent"
            )
        return False

    def advance(self, listed: int = 0) -> None:
        """Carry each proof as far as other resources' events take it."""
        sure = max(self.sure, self.stream)
        frontier = max(self.frontier, sure, listed)
        if self.exclusive and self.domain.has_claims:
            sure = self.domain.skip_others(sure, self.storage)
            frontier = self.domain.skip_others(max(frontier, sure), self.storage)
        self.sure, self.frontier = sure, frontier
        if frontier > self.head:
            self.head = frontier
        self.on_advance()

    def align(self, revision: int) -> int:
        """The revision of this source that stands for the same moment as one given by a client."""
        return revision

    def is_certain(self, revision: int) -> bool:
        """Whether its state at exactly this revision is known to be the true one."""
        return revision <= self.sure or revision in self._matched

    def may_recover(self, revision: int) -> bool:
        """Whether to wait for the log to reach back to a revision. A full one has no room."""
        return revision > self.recoverable_after and not self.log.trimmed

    def is_readable(self, revision: int) -> bool:
        """Whether `objects` and `get` are right, just now, for a revision that the log reaches."""
        return revision <= self.frontier or revision in self._readable

    def get(self, key: str, revision: int) -> Record | None:
        """One object as of a revision that the log covers."""
        for change in self.log.after(revision):
            if change.record.key == key:
                return change.previous
        return self.store.get(key)

    def objects(
        self, revision: int, namespace: str = "", after: str = "", node: str = ""
    ) -> Iterator[Record]:
        """The objects as of a revision that the log covers, in key order.

        Use it up before the source changes.
        """
        low, high = _bounds(namespace, after)
        undone = self._undo(revision, low, high)
        if not node:
            return chain.from_iterable(self._runs(undone, low, high))
        keys = (k for k in self.store.on_node(node) if low < k and (high is None or k < high))
        then = {key: self.store.get(key) for key in keys} | undone
        return (r for key in sorted(then) if (r := then[key]) and r.fields.get(NODE) == node)

    def identities(self, revision: int) -> dict[str, tuple[str, int]]:
        """What a metadata list at a revision should show: each key's UID and revision."""
        return {record.key: (record.uid, record.revision) for record in self.objects(revision)}

    def count(self, revision: int, namespace: str = "", after: str = "") -> int:
        """How many `objects` would give."""
        low, high = _bounds(namespace, after)
        undone = self._undo(revision, low, high).items()
        since = sum((self.store.get(key) is not None) - (then is not None) for key, then in undone)
        return self.store.count(low, high) - since

    def _runs(
        self, undone: Mapping[str, Record | None], low: str, high: str | None
    ) -> Iterator[Iterable[Record]]:
        """The store, cut at each key that has changed, so that Python touches only those."""
        for key in sorted(undone):
            yield self.store.between(low, key)
            if then := undone[key]:
                yield (then,)
            low = key
        yield self.store.between(low, high)

    def _undo(self, revision: int, low: str, high: str | None) -> dict[str, Record | None]:
        """The state at a revision of each key within bounds that has changed since."""
        undone: dict[str, Record | None] = {}
        for change in self.log.after(revision):
            key = change.record.key
            if low < key and (high is None or key < high):
                undone.setdefault(key, change.previous)
        return undone

    def _contradict(self, reason: Reason, message: str, *, disorder: bool = False) -> Contradiction:
        self.discard(reason, message)
        return Contradiction(reason, message, disorder=disorder)


def _bounds(namespace: str, after: str) -> tuple[str, str | None]:
    # "0" is the character after "/".
    return (max(after, f"{namespace}/"), f"{namespace}0") if namespace else (after, None)


def _kind(change: Change) -> EventType:
    if change.deleted:
        return EventType.DELETED
    return EventType.MODIFIED if change.previous else EventType.ADDED
