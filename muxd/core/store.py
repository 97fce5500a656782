"""The current objects of one source, in key order."""

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from muxd.core.record import Record


class Store:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = {record.key: record for record in records}
        self._keys = SortedList(self._records)
        self.bytes = sum(len(record.body) for record in self._records.values())

    def __len__(self) -> int:
        return len(self._records)

    def get(self, key: str) -> Record | None:
        return self._records.get(key)

    def put(self, record: Record) -> None:
        if previous := self._records.get(record.key):
            self.bytes -= len(previous.body)
        else:
            self._keys.add(record.key)
        self._records[record.key] = record
        self.bytes += len(record.body)

    def remove(self, key: str) -> None:
        self.bytes -= len(self._records.pop(key).body)
        self._keys.remove(key)

    def count(self, low: str, high: str | None) -> int:
        """How many records have low < key < high."""
        end = len(self._keys) if high is None else self._keys.bisect_left(high)
        return max(0, end - self._keys.bisect_right(low))

    def between(self, low: str, high: str | None) -> Iterator[Record]:
        """The records with low < key < high. Use it up before the store changes."""
        return map(self._records.__getitem__, self._keys.irange(low, high, (False, False)))
