"""A source's current objects."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator

from sortedcontainers import SortedList

from muxd.api.record import Record
from muxd.api.work import BigDict

# Indexed, since each node's agents list their own Pods, and many start at once.
NODE = "spec.nodeName"


class Store:
    """In key order."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = BigDict[str, Record]()
        self._keys = SortedList[str]()
        self._by_node: dict[str, list[str]] = {}  # Sorted keys.
        self.bytes = 0
        for record in records:
            self.put(record)

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Record]:
        return self.between("", None)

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
        if record.field(NODE) != previous.field(NODE):
            self._unindex(previous)
            self._index(record)

    def remove(self, key: str) -> None:
        record = self._records.pop(key)
        self.bytes -= len(record.body)
        self._keys.remove(key)
        self._unindex(record)

    def count(self, low: str, high: str | None, node: str = "") -> int:
        """How many records have low < key < high, on one node if that is given."""
        if node:
            return len(self._on_node(low, high, node))
        end = len(self._keys) if high is None else self._keys.bisect_left(high)
        return max(0, end - self._keys.bisect_right(low))

    def between(self, low: str, high: str | None, node: str = "") -> Iterator[Record]:
        """Those that `count` counts. Use it up before the store changes."""
        if node:
            return (self._records[self._by_node[node][i]] for i in self._on_node(low, high, node))
        return map(self._records.__getitem__, self._keys.irange(low, high, (False, False)))

    def _on_node(self, low: str, high: str | None, node: str) -> range:
        keys = self._by_node.get(node, ())
        return range(
            bisect_right(keys, low), len(keys) if high is None else bisect_left(keys, high)
        )

    def _index(self, record: Record) -> None:
        if node := record.field(NODE):
            insort(self._by_node.setdefault(node, []), record.key)

    def _unindex(self, record: Record) -> None:
        if node := record.field(NODE):
            keys = self._by_node[node]
            del keys[bisect_left(keys, record.key)]
            if not keys:
                del self._by_node[node]


def bounds(namespace: str, after: str = "") -> tuple[str, str | None]:
    """Of the keys in a namespace, or in all, that come after one."""
    # "0" is the character after "/".
    return (max(after, f"{namespace}/"), f"{namespace}0") if namespace else (after, None)
