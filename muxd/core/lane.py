"""A source as seen through one filter."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.request import Filter
from muxd.api.resource import NAMESPACE_NAME, OBJECT_NAME, Part
from muxd.core.cache import NODE, Cause, Change
from muxd.core.cursor import Place
from muxd.core.index import Term
from muxd.core.source import Source

_MAX_MARKS = 128


class Lane:
    """While attached, a lane marks the revisions that concern it.

    A reader that keeps up visits only those. So it costs nothing while others' objects change,
    and does not fall off the log because of changes that it would have skipped.
    """

    def __init__(self, source: Source, filter: Filter) -> None:
        self.source = source
        self.filter = filter
        self.term = _narrowest_term(filter)
        self.part = source.part_of(*_listable(filter))  # A list of this much proves it.
        self.among_many = False  # Its feed has many other sources of its resource.
        self._selective = bool(filter.labels or filter.fields)
        self._unfiltered = not (filter.namespace or self._selective)
        self._notify: Callable[[], None] | None = None
        self._marks: list[int] = []
        self._marked_after = 0  # The marks are complete above this revision.

    def attach(self, notify: Callable[[], None]) -> None:
        self._notify = notify
        self._marked_after = self.source.log.newest
        self.source.lanes.add(self)

    def detach(self) -> None:
        self._notify = None
        self.source.lanes.remove(self)

    def restart(self) -> None:
        self._marks.clear()
        self._marked_after = self.source.log.newest
        if self._notify:
            self._notify()

    def offer(self, change: Change) -> None:
        if self.transition(change) is None:
            return
        marks = self._marks
        if not marks or marks[-1] != change.revision:
            marks.append(change.revision)
        if len(marks) > _MAX_MARKS:
            self._marked_after = marks[_MAX_MARKS // 2 - 1]
            del marks[: _MAX_MARKS // 2]
        if self._notify:
            self._notify()

    @property
    def newest(self) -> int:
        """The last revision that concerned it, if any has since it was attached."""
        return self._marks[-1] if self._marks else 0

    @property
    def frontier(self) -> int:
        return self.source.frontier_of(self.part)

    def newest_of(self, cause: Cause, place: Place) -> int:
        """The revision of its last change after a place with that cause or a better, or zero."""
        log, marks = self.source.log, self._marks_after(place.complete)
        if marks is None:
            changes = log.backwards(place.complete)
        else:
            changes = chain.from_iterable(map(log.at, reversed(marks)))
        return next((c.revision for c in changes if self.transition(c) and c.cause <= cause), 0)

    def transition(self, change: Change) -> EventType | None:
        """What a change looks like through the filter: entering is ADDED, leaving is DELETED."""
        everything, matches = self._unfiltered, self.filter.matches
        was = change.previous is not None and (everything or matches(change.previous))
        if not change.deleted and (everything or matches(change.record)):
            return EventType.MODIFIED if was else EventType.ADDED
        return EventType.DELETED if was else None

    def reaches(self, place: Place) -> bool:
        """Whether the log still has all that a reader at this place has yet to see."""
        start = self.source.log.start
        if place.complete >= start:
            return True
        marks = self._marks_after(place.complete)
        return marks is not None and (not marks or marks[0] > start)

    def is_cut_off(self, place: Place) -> bool:
        """Whether a gap after this place hides a change that it may select."""
        log, namespace = self.source.log, self.filter.namespace or self.part.namespace
        for gap in self.source.gaps.ahead_of(place.complete):
            marks = self._marks_after(gap.through - 1)
            differences = log.at(gap.through) if marks is None or gap.through in marks else ()
            if gap.blinds(namespace) or any(map(self.transition, differences)):
                return True
        return False

    def changes(self, place: Place) -> Iterator[Change]:
        """The changes after a place, less some that the filter would reject."""
        log = self.source.log
        marks = self._marks_after(place.complete)
        changes = log.after(place.complete) if marks is None else chain(*map(log.at, marks))
        if place.key:
            return islice(dropwhile(lambda c: c.record.key != place.key, changes), 1, None)
        return changes

    def candidates(self, revision: int, after: str = "") -> Iterator[Record]:
        """In key order, the objects as of a revision that no index rules out. See `admits`."""
        exact = self.filter.fields.exact
        namespace = self.filter.namespace or exact("metadata.namespace") or ""
        part = Part(namespace, namespace and (exact("metadata.name") or ""))
        return self.source.cache.within(revision, part, after, exact(NODE) or "")

    def estimate(self, sample: int) -> int:
        """About how many objects it selects, judging by the first few."""
        first = list(islice(self.candidates(self.source.log.newest), sample))
        admitted = sum(map(self.admits, first))
        if len(first) < sample:
            return admitted
        return admitted * self.source.cache.size(self.part)[0] // sample

    def admits(self, candidate: Record) -> bool:
        return not self._selective or self.filter.matches(candidate)

    def _marks_after(self, revision: int) -> list[int] | None:
        if self._notify is None or revision < self._marked_after:
            return None
        return self._marks[bisect_right(self._marks, revision) :]


def _listable(filter: Filter) -> tuple[str, str]:
    """The namespace and the name that it is confined to, as far as they are safe in a request."""
    namespace = filter.namespace or filter.fields.exact("metadata.namespace") or ""
    name = filter.fields.exact("metadata.name") or ""
    return (
        namespace if NAMESPACE_NAME.fullmatch(namespace) else "",
        name if OBJECT_NAME.fullmatch(name) else "",
    )


def _narrowest_term(filter: Filter) -> Term | None:
    for path in ("metadata.name", NODE, "metadata.namespace"):
        if (value := filter.fields.exact(path)) is not None:
            return path, value
    return ("metadata.namespace", filter.namespace) if filter.namespace else None
