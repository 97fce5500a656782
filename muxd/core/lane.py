"""A source as seen through one filter."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, dropwhile, islice

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.request import Filter
from muxd.api.resource import NAMESPACE_NAME, OBJECT_NAME, Part
from muxd.api.selectors import LabelSelector
from muxd.api.work import BigList, Work
from muxd.core.cache import Cause, Change
from muxd.core.cursor import Place
from muxd.core.index import Group
from muxd.core.moment import Moment
from muxd.core.source import Source
from muxd.core.store import NODE
from muxd.core.terms import Term, terms_of

_MAX_MARKS = 128
_MOST_UNMARKED = 256


class Lane:
    """While attached, a lane marks the revisions that concern it.

    A reader that keeps up visits only those. So it costs nothing while others' objects change,
    and does not fall off the log because of changes that it would have skipped.
    """

    def __init__(self, source: Source, filter: Filter) -> None:
        self.source = source
        self.filter = filter
        self.part = source.part_of(*_listable(filter))  # A list of this much proves it.
        self.among_many = False  # Its feed has many other sources of its resource.
        self.is_selective = bool(filter.labels or filter.fields)
        self._unfiltered = not (filter.namespace or self.is_selective)
        self._notify: Callable[[], None] | None = None
        self._marks: list[int] = []
        self._marked_after = 0  # The marks are complete above this revision.
        self._term: Term | None = None
        self._groups: list[Group] = []

    def attach(self, notify: Callable[[], None]) -> None:
        self._notify = notify
        self._marked_after = self.source.log.newest
        self._term, self._groups = self.source.lanes.add(self, terms_of(self.filter))

    def detach(self) -> None:
        self._notify = None
        self.source.lanes.remove(self, self._term, self._groups)

    def restart(self) -> None:
        self._marks.clear()
        self._marked_after = self.source.log.newest
        if self._notify:
            self._notify()

    def offer(self, change: Change) -> None:
        if self.transition(change) is None:
            return
        marks, revision = self._marks, change.revision
        if not marks or marks[-1] < revision:
            marks.append(revision)
        elif marks[at := bisect_left(marks, revision)] != revision:  # From a group's backlog.
            marks.insert(at, revision)
        if len(marks) > _MAX_MARKS:
            self._marked_after = max(self._marked_after, marks[_MAX_MARKS // 2 - 1])
            del marks[: _MAX_MARKS // 2]
        if self._notify:
            self._notify()

    def offer_late(self, changes: list[Change], missed: int) -> None:
        """Given the last revision that it will never be offered."""
        if missed > self._marked_after and self._notify:
            self._marked_after = missed
            self._notify()
        for change in changes:
            self.offer(change)

    @property
    def newest(self) -> int:
        """The last revision that concerned it, if any has since it was attached."""
        return self._marks[-1] if self._marks else 0

    @property
    def frontier(self) -> int:
        return self.source.progress.frontier_of(self.part)

    @property
    def labelled_part(self) -> Part:
        """A list of this much shows its state at the list's revision."""
        part, labels = self.part, self.filter.labels
        return part._replace(labels=labels) if labels and not part.name else part

    def newest_of(self, cause: Cause, place: Place) -> int:
        """The revision of its last change after a place with that cause or a better, or zero."""
        log, marks = self.source.log, self._marks_after(place.complete)
        if marks is not None and self._owed_after is None:
            changes: Iterator[Change] = chain.from_iterable(map(log.at, reversed(marks)))
        else:
            changes = log.backwards(place.complete)
        for count, change in enumerate(changes):
            # To look further would take too long. Too high an answer costs only a marker's write.
            if count == _MOST_UNMARKED or (self.transition(change) and change.cause <= cause):
                return change.revision
        return 0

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
        marks, owed = self._marks_after(place.complete), self._owed_after
        if marks is None or (owed is not None and owed < start):
            return False
        return not marks or marks[0] > start

    def is_cut_off(self, place: Place) -> bool:
        """Whether a gap after this place hides a change that it may select."""
        log, namespace = self.source.log, self.filter.namespace or self.part.namespace
        for gap in self.source.gaps.ahead_of(place.complete):
            marks = self._marks_after(gap.through - 1)
            spared = marks is not None and gap.through not in marks and self._owed_after is None
            differences = () if spared else log.at(gap.through)
            if gap.blinds(namespace) or any(map(self.transition, differences)):
                return True
        return False

    def changes(self, place: Place) -> Iterator[Change]:
        """The changes after a place, less some that the filter would reject."""
        log = self.source.log
        if place.key:
            rest = dropwhile(lambda c: c.record.key != place.key, log.at(place.revision))
            return chain(islice(rest, 1, None), self.changes(Place(place.revision)))
        if (marks := self._marks_after(place.revision)) is None:
            return log.after(place.revision, self._term)
        if (owed := self._owed_after) is None:
            return chain.from_iterable(map(log.at, marks))
        marked = chain.from_iterable(map(log.at, marks[: bisect_right(marks, owed)]))
        return chain(marked, log.after(max(owed, place.revision), self._term))

    def select(self, moment: Moment, after: str = "", limit: int = 0) -> Work[list[Record]]:
        """In key order, its objects after a key: all, or the first few."""
        records, matches = BigList[Record](), self.filter.matches
        for run in self._candidates(moment, after, self.filter.labels):
            if not self.is_selective:
                records += run
            for record in run if self.is_selective else ():
                if matches(record):
                    records.append(record)
                yield
            if 0 < limit <= len(records):
                return records[:limit]
            yield
        return records

    @property
    def extent(self) -> tuple[int, int]:
        """How many objects `select` would look at, and about how many bytes they have."""
        cache, node = self.source.cache, self.filter.fields.exact(NODE)
        reach, labels = self._reach, self.filter.labels
        few, _ = objects, size = cache.size(reach)
        if node:
            few = min(objects, cache.store.count("", None, node))
        elif labels:
            few = min(objects, cache.store.count_labelled(reach.namespace, labels))
        return few, size * few // (objects or 1)

    def estimate(self, sample: int) -> int:
        """About how many objects it selects, judging by the first few."""
        runs = self._candidates(self.source.cache.at(self.source.log.newest), "")
        first = list(islice(chain.from_iterable(runs), sample))
        admitted = sum(map(self.filter.matches, first))
        if len(first) < sample:
            return admitted
        return admitted * self.source.cache.size(self.part)[0] // sample

    @property
    def _reach(self) -> Part:
        exact = self.filter.fields.exact
        namespace = self.filter.namespace or exact("metadata.namespace") or ""
        keyed = namespace or not self.source.resource.namespaced
        return Part(namespace, (exact("metadata.name") or "") if keyed else "")

    def _candidates(
        self, moment: Moment, after: str, labels: LabelSelector | None = None
    ) -> Iterator[list[Record]]:
        part = self._reach._replace(labels=labels) if labels else self._reach
        return moment.runs(part, after, self.filter.fields.exact(NODE) or "")

    @property
    def _owed_after(self) -> int | None:
        """If it has yet to be offered some changes, its marks are complete only through here."""
        owed = None
        for group in self._groups:
            if group.backlog:
                through = 0 if group.missed > self._marked_after else group.backlog[0].revision - 1
                owed = through if owed is None else min(owed, through)
        return owed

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
