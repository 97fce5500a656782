"""A source's current objects."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from itertools import islice

from sortedcontainers import SortedList

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, Requirement
from muxd.api.work import BigDict, Work
from muxd.core.labels import LabelIndex

# Indexed, since each node's agents list their own Pods, and many start at once.
NODE = "spec.nodeName"
# So few objects need no index of their labels, or no better one.
_FEW = 64
_INDEXED_AT_ONCE = 64
# For one namespace, or for all. Each takes up to 130 bytes an object.
_MOST_LABELS = 4
_MOST_VALUES = 32


class Store:
    """In key order."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._records = BigDict[str, Record]()
        self._keys = SortedList[str]()
        self._by_node: dict[str, list[str]] = {}  # Sorted keys.
        # By namespace, or "" for all, and by label. The one unused the longest is first.
        self._by_label: dict[str, dict[str, LabelIndex]] = {}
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
        if self._by_label:
            self._relabel(record, previous, record)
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
        if self._by_label:
            self._relabel(record, record, None)
            if record.namespace in self._by_label and not self.count(*bounds(record.namespace)):
                del self._by_label[record.namespace]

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

    def index(self, namespace: str, labels: LabelSelector) -> Work[None]:
        """Index a namespace, or all, by as many of a selector's labels as it takes."""
        low, high = bounds(namespace)
        for demand in _indexable(labels):
            if self.count_labelled(namespace, labels) <= _FEW:
                return
            indexes = self._by_label.setdefault(namespace, {})
            index = indexes.setdefault(demand.key, LabelIndex(demand.key, low))
            if len(indexes) > _MOST_LABELS:
                del indexes[next(iter(indexes))]
            while index.through is not None and index in self._by_label.get(namespace, {}).values():
                run = list(islice(self.between(index.through, high), _INDEXED_AT_ONCE))
                index.extend(run, last=len(run) < _INDEXED_AT_ONCE)
                yield

    def count_labelled(self, namespace: str, labels: LabelSelector) -> int:
        """How many records `labelled` has in all."""
        best = self._best_index(namespace, labels)
        return best[0].count(best[1]) if best else self.count(*bounds(namespace))

    def labelled(self, namespace: str, labels: LabelSelector, after: str) -> Iterator[Record]:
        """As `between`, less those that an index shows not to match."""
        if best := self._best_index(namespace, labels):
            return map(self._records.__getitem__, best[0].after(best[1], after))
        return self.between(*bounds(namespace, after))

    def _best_index(
        self, namespace: str, labels: LabelSelector
    ) -> tuple[LabelIndex, Requirement] | None:
        indexes, usable = self._by_label.get(namespace, {}), []
        for demand in _indexable(labels) if indexes else ():
            if (index := indexes.get(demand.key)) and index.through is None:
                indexes[demand.key] = indexes.pop(demand.key)
                usable.append((index, demand))
        return min(usable, key=lambda pair: pair[0].count(pair[1]), default=None)

    def _relabel(self, record: Record, before: Record | None, after: Record | None) -> None:
        for namespace in {"", record.namespace}:
            for index in self._by_label.get(namespace, {}).values():
                index.change(record.key, before, after)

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


def _indexable(labels: LabelSelector) -> list[Requirement]:
    return [it for it in labels.demands[:_MOST_LABELS] if len(it.values) <= _MOST_VALUES]


def bounds(namespace: str, after: str = "") -> tuple[str, str | None]:
    """Of the keys in a namespace, or in all, that come after one."""
    # "0" is the character after "/".
    return (max(after, f"{namespace}/"), f"{namespace}0") if namespace else (after, None)
