"""A view's inputs, indexed both ways: lookup to objects, and object to primaries.

Lookups that fix the same things (the namespace, the name, some labels) have the same shape. Each
shape in use indexes objects and lookups by those values, so the work for a change depends on the
primaries that it affects and not on the size of the view. Finish one piece of work before the next.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, Operator
from muxd.api.work import BigDict, Work
from muxd.views.pace import in_order

_K = TypeVar("_K")
_T = TypeVar("_T")
_SMALL = 64
_Values = tuple[str | None, ...]
Keys = dict[str, None]  # Not a set, so that a seed replays exactly.


class _Shape(NamedTuple):
    namespace: bool
    name: bool
    labels: tuple[str, ...]

    def values(self, record: Record) -> _Values:
        return (
            record.namespace if self.namespace else "",
            record.name if self.name else "",
            *map(record.labels.get, self.labels),
        )


class Lookup(NamedTuple):
    input: int
    shape: _Shape
    values: _Values
    labels: LabelSelector

    @classmethod
    def of(cls, input: int, namespace: str, name: str, labels: LabelSelector) -> Self:
        fixed = {
            requirement.key: min(requirement.values)
            for requirement in labels.requirements
            if requirement.operator is Operator.IN and len(requirement.values) == 1
        }
        shape = _Shape(bool(namespace), bool(name), tuple(fixed))
        return cls(input, shape, (namespace, name, *fixed.values()), labels)


class _Index:
    def __init__(self) -> None:
        self.objects = BigDict[_Values, dict[str, Record]]()
        self.lookups = BigDict[_Values, dict[tuple[str, LabelSelector], None]]()  # And whose.


def _add(buckets: dict[_Values, dict[_K, _T]], values: _Values, key: _K, value: _T) -> None:
    if (bucket := buckets.get(values)) is None:
        bucket = buckets[values] = {}
    elif len(bucket) == _SMALL and not isinstance(bucket, BigDict):
        # Most stay small, and the garbage collector can ignore a plain dict of records.
        bucket = buckets[values] = BigDict(bucket)
    bucket[key] = value


def _remove(buckets: dict[_Values, dict[_K, _T]], values: _Values, key: _K) -> None:
    del buckets[values][key]
    if not buckets[values]:
        del buckets[values]


class Join:
    def __init__(self, inputs: int) -> None:
        self.objects = [BigDict[str, Record]() for _ in range(inputs)]
        self._indexes: list[dict[_Shape, _Index]] = [BigDict() for _ in range(inputs)]
        self._lookups = BigDict[str, Sequence[Lookup]]()

    def apply(self, input: int, key: str, record: Record | None) -> Work[Keys]:
        """Put or remove an object. Returns the primaries that looked it up, before or after."""
        objects = self.objects[input]
        affected: Keys = {}
        previous = objects.pop(key, None)
        if record:
            objects[key] = record
        relabelled = not (previous and record) or previous.labels != record.labels
        states = [state for state in (record, relabelled and previous) if state]
        for shape, index in self._indexes[input].items():
            if previous:
                _remove(index.objects, shape.values(previous), key)
            if record:
                _add(index.objects, shape.values(record), key, record)
            for state in states:
                for primary, labels in index.lookups.get(shape.values(state), ()):
                    if labels.matches(state.labels):
                        affected[primary] = None
                    yield
            yield
        return affected

    def set_lookups(self, primary: str, lookups: Sequence[Lookup]) -> Work[None]:
        old = dict.fromkeys(self._lookups.pop(primary, ()))
        if lookups:
            self._lookups[primary] = lookups
        # Adding first keeps an index alive that the primary goes on using.
        for lookup in dict.fromkeys(lookups):
            input, shape, values, labels = lookup
            if shape not in self._indexes[input]:
                index = self._indexes[input][shape] = _Index()
                for key, record in self.objects[input].items():
                    _add(index.objects, shape.values(record), key, record)
                    yield
            _add(self._indexes[input][shape].lookups, values, (primary, labels), None)
            old.pop(lookup, None)
            yield
        for input, shape, values, labels in old:
            index = self._indexes[input][shape]
            _remove(index.lookups, values, (primary, labels))
            if not index.lookups:
                del self._indexes[input][shape]
            yield

    def related(self, primary: str) -> Work[list[tuple[int, list[Record]]]]:
        """For each of a primary's lookups, its input and what it finds now, in key order."""
        found = []
        for input, shape, values, labels in self._lookups.get(primary, ()):
            candidates, matching = self._indexes[input][shape].objects.get(values, {}), []
            for key in (yield from in_order(candidates)) if len(candidates) > 1 else candidates:
                if labels.matches((record := candidates[key]).labels):
                    matching.append(record)
                yield
            found.append((input, matching))
            yield
        return found
