"""Works out, event by event, which primaries must be built again and from what.

A view's inputs are indexed both ways: lookup to objects, and object to primaries. Lookups that fix
the same things (the namespace, the name, some labels) have the same shape. Each shape in use
indexes objects and lookups by those values, so the work for a change depends on the primaries that
it affects and not on the size of the view.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, Operator, SelectorError
from muxd.views.definition import Failure, Job, Related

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


_MAX_LOOKUPS = 1000


@dataclass(slots=True)
class Step:
    """What one input revision calls for. It holds references, so later events cannot change it."""

    revision: int
    jobs: list[Job] = field(default_factory=list)
    failures: list[tuple[Record, str]] = field(default_factory=list)  # Their lookups are unknown.
    changed: str = ""  # The primary that this revision wrote,
    removed: str = ""  # or the one that it removed.
    initial: bool = False


class Planner:
    def __init__(self, spellings: Sequence[str], namespaced: Sequence[bool]) -> None:
        """The inputs, primary first, absent ones included: lookups in those find nothing."""
        self._spellings = spellings
        self._namespaced = namespaced
        self._join = Join(len(spellings))
        self._unrelated: dict[str, str] = {}  # Why `related` failed, by primary.

    @property
    def primaries(self) -> int:
        return len(self._join.objects[0])

    def clear(self) -> None:
        self._join = Join(len(self._namespaced))

    def take(
        self, input: int, key: str, record: Record | None, answers: Iterator[Related]
    ) -> set[str]:
        """Apply a change, and return the primaries that it affects.

        A written primary takes its lookups from `answers`.
        """
        if input == 0:
            self._unrelated.pop(key, None)
            lookups = self._parse(next(answers)) if record else []
            if isinstance(lookups, Failure):
                self._unrelated[key], lookups = lookups.message, []
            self._join.set_lookups(key, lookups)
        affected = self._join.apply(input, key, record)
        return affected | {key} if input == 0 and record else affected

    def step(self, revision: int, affected: set[str] | None) -> Step:
        """A step that builds these primaries as of now, or with None, all of them."""
        step, primaries = Step(revision, initial=affected is None), self._join.objects[0]
        for key in sorted(primaries if affected is None else affected):
            if key in self._unrelated:
                step.failures.append((primaries[key], self._unrelated[key]))
            else:
                related = [(self._spellings[i], found) for i, found in self._join.related(key)]
                step.jobs.append(Job(primaries[key], related))
        return step

    def _parse(self, answer: Related) -> list[Lookup] | Failure:
        if isinstance(answer, Failure):
            return answer
        if len(answer) > _MAX_LOOKUPS:
            return Failure(f"related gave more than {_MAX_LOOKUPS} lookups")
        lookups = []
        for raw in answer:
            if raw.input not in self._spellings:
                return Failure(f"related looks in {raw.input[:80]!r}, which is not an input")
            i = self._spellings.index(raw.input)
            try:
                labels = LabelSelector.parse(raw.labels)
            except SelectorError as error:
                return Failure(f"related gave an {error}")
            namespace = raw.namespace if self._namespaced[i] else ""
            lookups.append(Lookup(i, namespace, raw.name, labels))
        return lookups
