"""Turns what the worker built into the view's changes, an input revision at a time."""

from collections.abc import Mapping, Sequence

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.work import BigList, Work
from muxd.core.course import Course
from muxd.core.derived import ORDINALS, view_revision
from muxd.core.store import Store
from muxd.views.ledger import Ledger
from muxd.views.outputs import Output
from muxd.views.planner import Step
from muxd.views.problems import Problems

# By primary: its outputs by key, and why they come from on_error, if they do.
Results = dict[str, tuple[Mapping[str, Output], str]]


class Publisher:
    def __init__(self, course: Course, problems: Problems, *, writable: bool) -> None:
        self._course, self._tag = course, course.tag
        self._problems, self._writable = problems, writable
        self.clear()

    def clear(self) -> None:
        self._ledger = Ledger()

    def take(self, step: Step, results: Results) -> Work[None]:
        """Readers get nothing of a revision before its last step."""
        ledger = self._ledger
        if step.removed:
            results[step.removed] = {}, ""
        for primary, (outputs, why) in results.items():
            yield from ledger.put(primary, outputs)
            self._problems.set_error(primary, why)
            yield
        if not step.last:
            return
        changes = yield from ledger.settle(rewritten=step.changed if self._writable else None)
        if ledger.conflicts_changed:
            yield from self._problems.set_conflicts((yield from ledger.conflicts()))
        course = self._course
        if step.initial or len(changes) > ORDINALS:
            store, whole = Store(), view_revision(course.origin(step.revision), self._tag)
            for output in ledger.outputs() if course.takes_objects else ():
                store.put(output.at(whole))
                yield
            course.begin(store, step.revision, ledger.digest)
        else:
            events = yield from self._number(step, changes)
            yield from course.commit(events, step.revision, ledger.digest)

    def _number(
        self, step: Step, changes: Sequence[tuple[EventType, Output]]
    ) -> Work[list[tuple[EventType, Record]]]:
        """Beforehand, since each pause inside a commit wakes the view's readers for nothing."""
        events = BigList[tuple[EventType, Record]]()
        for i, (kind, output) in enumerate(changes, 1):
            revision = view_revision(step.revision, self._tag, remaining=len(changes) - i)
            events.append((kind, output.at(revision)))
            yield
        return events
