"""Recent changes, each with the state it replaced, within one budget of bytes."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter

import msgspec

from muxd.api.record import Record

# What an entry costs besides its bodies, so that tiny objects cannot outgrow the budget.
_ENTRY_BYTES = 512
_revision = attrgetter("revision")


class Change(msgspec.Struct, gc=False):
    revision: int
    record: Record  # As upstream sent it. For a deletion, the last state with the new revision.
    previous: Record | None
    deleted: bool
    encodings: dict[Hashable, bytes] | None = None

    @property
    def size(self) -> int:
        size = _ENTRY_BYTES + len(self.record.body)
        if self.previous:
            size += len(self.previous.body)
        return size + sum(map(len, self.encodings.values())) if self.encodings else size


class Log:
    """Every change that its source has applied above `start`, in the order of arrival."""

    def __init__(self, history: "History") -> None:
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
            self._history.logs.add(self)
        else:
            self._history.logs.discard(self)


class History:
    """The budget that all logs share. The largest pays, so a busy source spares a quiet one."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.bytes = 0
        self.logs: set[Log] = set()

    def enforce(self) -> None:
        # Freeing a little extra spreads the cost of a trim over many appends.
        target = self.limit - self.limit // 64
        for log in sorted(self.logs, key=attrgetter("bytes"), reverse=True):
            if self.bytes > target:
                log.trim(self.bytes - target)
