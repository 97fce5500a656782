"""A source's objects and its recent changes, which together give its state as of any revision."""

import enum
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import chain, takewhile
from operator import attrgetter

import msgspec
from sortedcontainers import SortedList

from muxd.api.events import EventType
from muxd.api.record import MARKER_ANNOTATION, Record, key_of
from muxd.api.resource import WHOLE, Part

# What an entry costs besides its bodies, so that tiny objects cannot outgrow the budget.
_ENTRY_BYTES = 512
ECHO = "muxd-echo"  # In the annotation's value.
_MARKED = f'"{MARKER_ANNOTATION}":'.encode()
_revision = attrgetter("revision")


class Cause(enum.IntEnum):
    """A marker's write is an event that needs proof too. This ends the chain."""

    NEWS = enum.auto()
    MARK = enum.auto()  # A marker's write for news.
    ECHO = enum.auto()  # A marker's write for a mark, where no other proof could be had.


class Change(msgspec.Struct, gc=False):
    revision: int
    record: Record  # As upstream sent it. For a deletion, the last state with the new revision.
    previous: Record | None
    deleted: bool
    encodings: dict[Hashable, bytes] | None = None

    @property
    def kind(self) -> EventType:
        if self.deleted:
            return EventType.DELETED
        return EventType.MODIFIED if self.previous else EventType.ADDED

    @property
    def cause(self) -> Cause:
        """Judged by the object, since any replica may have written it."""
        if self.kind is not EventType.MODIFIED or _MARKED not in self.record.body:
            return Cause.NEWS
        return Cause.ECHO if ECHO.encode() in self.record.body else Cause.MARK

    @property
    def size(self) -> int:
        size = _ENTRY_BYTES + len(self.record.body)
        if self.previous:
            size += len(self.previous.body)
        return size + sum(map(len, self.encodings.values())) if self.encodings else size


class Log:
    """Every change that its source has applied above `start`, in the order of arrival."""

    def __init__(self, history: "HistoryBudget") -> None:
        self._history = history
        self._changes: list[Change] = []
        self.start = 0
        self.newest = 0  # The last change's revision, or where it restarted.
        self.bytes = 0
        self.trimmed = False  # Whether it has had to drop anything since it restarted.
        self.appended = 0  # Ever.

    def restart(self, revision: int) -> None:
        self._changes = []
        self.start = self.newest = revision
        self.trimmed = False
        self._charge(-self.bytes)

    def append(self, change: Change) -> None:
        self._changes.append(change)
        self.newest = change.revision
        self.appended += 1
        self._charge(change.size)
        if self._history.bytes > self._history.limit:
            self._history.enforce()

    def prepend(self, changes: list[Change], start: int) -> None:
        """Reach back to `start`, given every change between there and the present start."""
        self._changes[:0] = changes
        self.start = start
        self._charge(sum(change.size for change in changes))
        if self._history.bytes > self._history.limit:
            self._history.enforce()

    def after(self, revision: int) -> Iterator[Change]:
        """The changes above a revision. Use it up before the log changes."""
        changes = self._changes
        first = bisect_right(changes, revision, key=_revision)
        return map(changes.__getitem__, range(first, len(changes)))

    def backwards(self, revision: int) -> Iterator[Change]:
        """As `after`, newest first."""
        return takewhile(lambda change: change.revision > revision, reversed(self._changes))

    def count_after(self, revision: int) -> int:
        return len(self._changes) - bisect_right(self._changes, revision, key=_revision)

    def at(self, revision: int) -> list[Change]:
        first = bisect_left(self._changes, revision, key=_revision)
        return self._changes[first : bisect_right(self._changes, revision, first, key=_revision)]

    def find(self, revision: int, key: str) -> Change | None:
        return next((change for change in self.at(revision) if change.record.key == key), None)

    def encoding(self, change: Change, form: Hashable, make: Callable[[], bytes]) -> bytes:
        """A form of a change, made once for all readers and counted as history."""
        if change.encodings is None:
            change.encodings = {}
        if (encoded := change.encodings.get(form)) is None:
            encoded = change.encodings[form] = make()
            if self.find(change.revision, change.record.key) is change:
                self._charge(len(encoded))
        return encoded

    def trim(self, goal: int) -> None:
        """Drop whole revisions, oldest first, to free about `goal` bytes.

        The newest revision always stays: a reopened watch may replay it.
        """
        freed = count = 0
        for change in self._changes:
            if change.revision == self.newest or (freed >= goal and change.revision > self.start):
                break
            self.start = change.revision
            freed += change.size
            count += 1
        del self._changes[:count]
        self.trimmed |= count > 0
        self._charge(-freed)

    def _charge(self, size: int) -> None:
        self.bytes += size
        self._history.bytes += size
        if self.bytes:
            self._history.logs[self] = None
        else:
            self._history.logs.pop(self, None)


class HistoryBudget:
    """The budget that all logs share. The largest pays, so a busy source spares a quiet one."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = 0
        self.logs: dict[Log, None] = {}

    def enforce(self) -> None:
        # Freeing a little extra spreads the cost of a trim over many appends.
        target = self.limit - self.limit // 64
        for log in sorted(self.logs, key=attrgetter("bytes"), reverse=True):
            if self.bytes > target:
                log.trim(self.bytes - target)


# Indexed, since each node's agents list their own Pods, and many start at once.
NODE = "spec.nodeName"
Listed = dict[str, tuple[str, int]]  # Each key's UID and revision.


class Store:
    """The current objects, in key order."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = {record.key: record for record in records}
        self._keys = SortedList(self._records)
        self.bytes = sum(len(record.body) for record in self._records.values())
        self._by_node: dict[str, dict[str, None]] = {}  # Smaller than sets.
        for record in self._records.values():
            self._index(record)

    def __len__(self) -> int:
        return len(self._records)

    def get(self, key: str) -> Record | None:
        return self._records.get(key)

    def put(self, record: Record) -> None:
        previous = self._records.get(record.key)
        self._records[record.key] = record
        if previous is None:
            self.bytes += len(record.body)
            self._keys.add(record.key)
            self._index(record)
            return
        self.bytes += len(record.body) - len(previous.body)
        if record.fields.get(NODE) != previous.fields.get(NODE):
            self._unindex(previous)
            self._index(record)

    def remove(self, key: str) -> None:
        record = self._records.pop(key)
        self.bytes -= len(record.body)
        self._keys.remove(key)
        self._unindex(record)

    def count(self, low: str, high: str | None) -> int:
        """How many records have low < key < high."""
        end = len(self._keys) if high is None else self._keys.bisect_left(high)
        return max(0, end - self._keys.bisect_right(low))

    def between(self, low: str, high: str | None) -> Iterator[Record]:
        """The records with low < key < high. Use it up before the store changes."""
        return map(self._records.__getitem__, self._keys.irange(low, high, (False, False)))

    def on_node(self, node: str) -> Iterable[str]:
        """The keys of one node's records, in no order."""
        return self._by_node.get(node, ())

    def _index(self, record: Record) -> None:
        if node := record.fields.get(NODE):
            self._by_node.setdefault(node, {})[record.key] = None

    def _unindex(self, record: Record) -> None:
        if node := record.fields.get(NODE):
            del self._by_node[node][record.key]
            if not self._by_node[node]:
                del self._by_node[node]


class Cache:
    def __init__(self, log: Log, records: Iterable[Record]) -> None:
        self.log = log
        self.store = Store(records)

    def apply(self, change: Change) -> None:
        if change.deleted:
            self.store.remove(change.record.key)
        else:
            self.store.put(change.record)
        self.log.append(change)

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

        Use it up before the cache changes.
        """
        low, high = _bounds(namespace, after)
        undone = self._undo(revision, low, high)
        if not node:
            return chain.from_iterable(self._runs(undone, low, high))
        keys = (k for k in self.store.on_node(node) if low < k and (high is None or k < high))
        then = {key: self.store.get(key) for key in keys} | undone
        return (r for key in sorted(then) if (r := then[key]) and r.fields.get(NODE) == node)

    def within(
        self, revision: int, part: Part, after: str = "", node: str = ""
    ) -> Iterator[Record]:
        """As `objects`, of one part."""
        if not part.name:
            return self.objects(revision, part.namespace, after, node)
        record = self.get(key_of(*part), revision)
        return iter([record] if record and record.key > after else [])

    def identities(self, revision: int, part: Part = WHOLE) -> Listed:
        """What a metadata list at a revision should show."""
        return {record.key: (record.uid, record.revision) for record in self.within(revision, part)}

    def size(self, part: Part) -> tuple[int, int]:
        """How many objects a list of a part has the server read, and about how many bytes."""
        store = self.store
        if part == WHOLE or not store:
            return len(store), store.bytes
        objects = 1 if part.name else store.count(*_bounds(part.namespace, ""))
        return objects, store.bytes * objects // len(store)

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


def _bounds(namespace: str, after: str) -> tuple[str, str | None]:
    # "0" is the character after "/".
    return (max(after, f"{namespace}/"), f"{namespace}0") if namespace else (after, None)
