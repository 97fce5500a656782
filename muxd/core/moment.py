"""A source's state as of one revision, read a little at a time while the source moves on."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from sortedcontainers import SortedList

from muxd.api.record import Record, key_of
from muxd.api.resource import WHOLE, Part
from muxd.api.work import BigDict, BigList, Work, pieces
from muxd.core.store import NODE, Store, bounds

if TYPE_CHECKING:
    from muxd.core.cache import Change

RUN = 128  # Objects or changes to a unit of work. None is looked into, so all cost the same.


class Trail:
    """A point in a cache's changes. Its holder keeps all later ones, whatever the log does."""

    __slots__ = ("next",)

    def __init__(self) -> None:
        self.next: tuple[Change, Trail] | None = None


class Moment:
    """It holds a trail, so it must not wait for a client."""

    def __init__(self, store: Store, since: list["Change"], trail: Trail) -> None:
        self._store, self._since, self._trail = store, iter(since), trail
        self._then = BigDict[str, Record | None]()  # Of each key that has changed since.
        self._changed = SortedList[str]()
        self._growth: list[tuple[str, int]] = []  # Creations and deletions since.

    def get(self, key: str) -> Work[Record | None]:
        yield from self._catch_up()
        return self._then[key] if key in self._then else self._store.get(key)

    def runs(self, part: Part = WHOLE, after: str = "", node: str = "") -> Iterator[list[Record]]:
        """Its objects in key order, a few or none at a time. Only one node's, if that is given.

        The part's labels only leave out what is cheap to: the caller must still test them.
        """
        if part.name:
            yield from ([] for _ in self._catch_up())
            key = key_of(part.namespace, part.name)
            record = self._then[key] if key in self._then else self._store.get(key)
            yield [record] if record and key > after else []
            return
        if labels := None if node else part.labels:
            yield from ([] for _ in self._store.index(part.namespace, labels))
        low: str | None
        low, high = bounds(part.namespace, after)
        while low is not None:
            yield from ([] for _ in self._catch_up())
            if labels:
                current = self._store.labelled(part.namespace, labels, low)
            else:
                current = self._store.between(low, high, node)
            run, low = self._run(current, low, high, node)
            yield run

    def collect(self) -> Work[list[Record]]:
        records = BigList[Record]()
        for run in self.runs():
            records += run
            yield
        return records

    def count(self, namespace: str, after: str) -> Work[int]:
        low, high = bounds(namespace, after)
        yield from self._catch_up()
        count = self._store.count(low, high)
        for piece in pieces(islice(self._growth, len(self._growth)), RUN):
            count -= sum(n for key, n in piece if low < key and (high is None or key < high))
            yield
        return count

    def _run(
        self, current: Iterator[Record], low: str, high: str | None, node: str
    ) -> tuple[list[Record], str | None]:
        """With the key that it reaches to, unless it is the last."""
        then, run = self._then, list(islice(current, RUN))
        end = run[-1].key if len(run) == RUN else None
        span = self._changed.irange(low, end or high, (False, end is not None)) if then else ()
        if not (changed := list(islice(span, RUN))):
            return run, end
        end = changed[-1] if len(changed) == RUN else end
        state: dict[str, Record | None] = {r.key: r for r in run if end is None or r.key <= end}
        state |= {key: then[key] for key in changed}
        records = (record for key in sorted(state) if (record := state[key]))
        return [record for record in records if not node or record.field(NODE) == node], end

    def _catch_up(self) -> Work[None]:
        """Its last unit is never a full one, so the caller may go on at once."""
        while True:
            changes = list(islice(self._since, RUN))
            while len(changes) < RUN and self._trail.next:
                change, self._trail = self._trail.next
                changes.append(change)
            for change in changes:
                if (key := change.record.key) not in self._then:
                    self._then[key] = change.previous
                    self._changed.add(key)
                if change.deleted or not change.previous:
                    self._growth.append((key, -1 if change.deleted else 1))
            if len(changes) < RUN:
                return
            yield
