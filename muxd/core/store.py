"""A source's current objects."""

from collections.abc import Collection, Iterable, Iterator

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
        self._by_node: dict[str, dict[str, None]] = {}  # Smaller than sets.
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

    def count(self, low: str, high: str | None) -> int:
        """How many records have low < key < high."""
        end = len(self._keys) if high is None else self._keys.bisect_left(high)
        return max(0, end - self._keys.bisect_right(low))

    def between(self, low: str, high: str | None) -> Iterator[Record]:
        """The records with low < key < high. Use it up before the store changes."""
        return map(self._records.__getitem__, self._keys.irange(low, high, (False, False)))

    def on_node(self, node: str) -> Collection[str]:
        """The keys of one node's records, in no order."""
        return self._by_node.get(node, ())

    def _index(self, record: Record) -> None:
        if node := record.field(NODE):
            self._by_node.setdefault(node, {})[record.key] = None

    def _unindex(self, record: Record) -> None:
        if node := record.field(NODE):
            del self._by_node[node][record.key]
            if not self._by_node[node]:
                del self._by_node[node]


def bounds(namespace: str, after: str = "") -> tuple[str, str | None]:
    """Of the keys in a namespace, or in all, that come after one."""
    # "0" is the character after "/".
    return (max(after, f"{namespace}/"), f"{namespace}0") if namespace else (after, None)
