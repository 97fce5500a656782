"""A store's keys by the value of one label."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from heapq import merge

from muxd.api.record import Record
from muxd.api.selectors import Requirement
from muxd.api.work import BigDict


class LabelIndex:
    """It is built in key order, a few objects at a time, and kept up as far as it is built."""

    def __init__(self, label: str, after: str) -> None:
        self._label = label
        self.through: str | None = after  # None once it is whole.
        self._keys = BigDict[str | None, list[str]]()  # Sorted. None stands for any value.

    def extend(self, records: list[Record], *, last: bool) -> None:
        for record in records:
            for value in self._values(record):
                self._keys.setdefault(value, []).append(record.key)
        self.through = None if last else records[-1].key

    def change(self, key: str, before: Record | None, after: Record | None) -> None:
        old, new = self._values(before), self._values(after)
        if old == new or (self.through is not None and key > self.through):
            return
        for value in old:
            keys = self._keys[value]
            del keys[bisect_left(keys, key)]
            if not keys:
                del self._keys[value]
        for value in new:
            insort(self._keys.setdefault(value, []), key)

    def count(self, demand: Requirement) -> int:
        """At least as many as meet a demand."""
        return sum(map(len, self._lists(demand)))

    def after(self, demand: Requirement, low: str) -> Iterator[str]:
        """Those that `count` counts, from after a key. Use it up before the store changes."""
        lists = self._lists(demand)
        return merge(*(map(it.__getitem__, range(bisect_right(it, low), len(it))) for it in lists))

    def _lists(self, demand: Requirement) -> list[list[str]]:
        return [self._keys[value] for value in demand.values or [None] if value in self._keys]

    def _values(self, record: Record | None) -> tuple[str | None, ...]:
        value = record.labels.get(self._label) if record else None
        return () if value is None else (value, None)
