"""Works out, event by event, which primaries must be built again and from what."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from muxd.api.record import Record
from muxd.api.selectors import LabelSelector, SelectorError
from muxd.api.work import BigDict, Work
from muxd.views.definition import Failure, Job, Related
from muxd.views.join import Join, Keys, Lookup

_ANY = LabelSelector()
_MAX_LOOKUPS = 1000
# The worker starts on a large revision's first jobs while the rest are being planned.
GROUP_JOBS = 256
_FOUND_PER_JOB = 16  # Sending this many related objects costs about as much as one more job.


@dataclass(slots=True)
class Step:
    """What one input revision calls for. It holds references, so later events cannot change it."""

    revision: int
    jobs: list[Job] = field(default_factory=list)
    failures: list[tuple[Record, str]] = field(default_factory=list)  # Their lookups are unknown.
    changed: str = ""  # The primary that this revision wrote,
    removed: str = ""  # or the one that it removed.
    initial: bool = False
    last: bool = True  # Otherwise the next step has more of the same revision.
    weight: int = 1  # In jobs.


class Planner:
    def __init__(self, spellings: Sequence[str], namespaced: Sequence[bool]) -> None:
        """The inputs, primary first, absent ones included: lookups in those find nothing."""
        self._spellings = spellings
        self._namespaced = namespaced
        self.clear()

    @property
    def primaries(self) -> dict[str, Record]:
        return self._join.objects[0]

    def clear(self) -> None:
        self._join = Join(len(self._spellings))
        self._unrelated = BigDict[str, str]()  # Why `related` failed, by primary.

    def take(
        self, input: int, key: str, record: Record | None, answers: Iterator[Related]
    ) -> Work[Keys]:
        """Apply a change, and return the primaries that it affects.

        A written primary takes its lookups from `answers`.
        """
        if input == 0:
            self._unrelated.pop(key, None)
            lookups = (yield from self._parse(next(answers))) if record else []
            if isinstance(lookups, Failure):
                self._unrelated[key], lookups = lookups.message, []
            yield from self._join.set_lookups(key, lookups)
        affected = yield from self._join.apply(input, key, record)
        if input == 0 and record:
            affected[key] = None
        return affected

    def steps(self, step: Step, affected: Iterable[str]) -> Iterator[Step | None]:
        """Fill an empty step with these primaries as of now, and as many more as that takes.

        None marks the end of a unit of work.
        """
        primaries = self.primaries
        for key in affected:
            if step.weight >= GROUP_JOBS:
                yield replace(step, last=False)
                step = replace(step, jobs=[], failures=[], weight=1)
            if key in self._unrelated:
                step.failures.append((primaries[key], self._unrelated[key]))
            else:
                related = []
                for input, found in (yield from self._join.related(key)):
                    related.append((self._spellings[input], found))
                    step.weight += len(found) // _FOUND_PER_JOB
                step.weight += len(related) // _FOUND_PER_JOB
                step.jobs.append(Job(primaries[key], related))
            step.weight += 1
            yield None
        yield step

    def _parse(self, answer: Related) -> Work[list[Lookup] | Failure]:
        if isinstance(answer, Failure):
            return answer
        if len(raws := list(islice(answer, _MAX_LOOKUPS + 1))) > _MAX_LOOKUPS:
            return Failure(f"related gave more than {_MAX_LOOKUPS} lookups")
        lookups = []
        for raw in raws:
            if raw.input not in self._spellings:
                return Failure(f"related looks in {raw.input[:80]!r}, which is not an input")
            i = self._spellings.index(raw.input)
            try:
                labels = (yield from LabelSelector.parsing(raw.labels)) if raw.labels else _ANY
            except SelectorError as error:
                return Failure(f"related gave an {error}")
            namespace = raw.namespace if self._namespaced[i] else ""
            lookups.append(Lookup.of(i, namespace, raw.name, labels))
            yield
        return lookups
