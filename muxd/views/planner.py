"""Works out, event by event, which primaries must be built again and from what."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, SelectorError
from muxd.views.definition import Failure, Job, RawLookup
from muxd.views.join import Join, Lookup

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
        self,
        input: int,
        key: str,
        record: Record | None,
        answers: Iterator[list[RawLookup] | Failure],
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

    def _parse(self, answer: list[RawLookup] | Failure) -> list[Lookup] | Failure:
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
            lookups.append(
                Lookup(i, raw.namespace if self._namespaced[i] else "", raw.name, labels)
            )
        return lookups
