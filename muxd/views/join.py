"""A view's inputs as of one event, indexed both ways: lookup to objects, and object to primaries.

Lookups that fix the same things (the namespace, the name, some labels) have the same shape. Each
shape in use indexes objects and lookups by those values, so the work for a change depends on the
primaries that it affects and not on the size of the view.
"""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, Operator

_Values = tuple[str | None, ...]


class Lookup(NamedTuple):
    input: int
    namespace: str
    name: str
    labels: LabelSelector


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


def _dissect(lookup: Lookup) -> tuple[_Shape, _Values]:
    fixed = {
        requirement.key: min(requirement.values)
        for requirement in lookup.labels.requirements
        if requirement.operator is Operator.IN and len(requirement.values) == 1
    }
    shape = _Shape(bool(lookup.namespace), bool(lookup.name), tuple(fixed))
    return shape, (lookup.namespace, lookup.name, *fixed.values())


class _Index:
    def __init__(self, shape: _Shape, records: Iterable[Record]) -> None:
        self.objects: dict[_Values, dict[str, Record]] = {}
        self.lookups: dict[_Values, set[tuple[str, LabelSelector]]] = {}  # With their primaries.
        for record in records:
            self.objects.setdefault(shape.values(record), {})[record.key] = record


class Join:
    def __init__(self, inputs: int) -> None:
        self.objects: list[dict[str, Record]] = [{} for _ in range(inputs)]
        self._indexes: list[dict[_Shape, _Index]] = [{} for _ in range(inputs)]
        self._lookups: dict[str, Sequence[Lookup]] = {}

    def apply(self, input: int, key: str, record: Record | None) -> set[str]:
        """Put or remove an object. Returns the primaries that looked it up, before or after."""
        objects, affected = self.objects[input], set[str]()
        previous = objects.pop(key, None)
        if record:
            objects[key] = record
        for shape, index in self._indexes[input].items():
            if previous:
                values = shape.values(previous)
                del index.objects[values][key]
                if not index.objects[values]:
                    del index.objects[values]
            if record:
                index.objects.setdefault(shape.values(record), {})[key] = record
            for state in filter(None, (previous, record)):
                candidates = index.lookups.get(shape.values(state), ())
                affected.update(who for who, labels in candidates if labels.matches(state.labels))
        return affected

    def set_lookups(self, primary: str, lookups: Sequence[Lookup]) -> None:
        old = set(self._lookups.pop(primary, ()))
        if lookups:
            self._lookups[primary] = lookups
        # Adding first keeps an index alive that the primary goes on using.
        for lookup in set(lookups) - old:
            shape, values = _dissect(lookup)
            indexes = self._indexes[lookup.input]
            if shape not in indexes:
                indexes[shape] = _Index(shape, self.objects[lookup.input].values())
            indexes[shape].lookups.setdefault(values, set()).add((primary, lookup.labels))
        for lookup in old.difference(lookups):
            shape, values = _dissect(lookup)
            index = self._indexes[lookup.input][shape]
            index.lookups[values].remove((primary, lookup.labels))
            if not index.lookups[values]:
                del index.lookups[values]
            if not index.lookups:
                del self._indexes[lookup.input][shape]

    def related(self, primary: str) -> list[tuple[int, list[Record]]]:
        """For each of a primary's lookups, its input and what it finds now, in key order."""
        found = []
        for lookup in self._lookups.get(primary, ()):
            shape, values = _dissect(lookup)
            candidates = self._indexes[lookup.input][shape].objects.get(values, {}).values()
            matching = (record for record in candidates if lookup.labels.matches(record.labels))
            found.append((lookup.input, sorted(matching, key=attrgetter("key"))))
        return found
