"""A view as a source, and what its inputs must prove for its readers.

A view's revision is `input revision * 10^8 + ordinal * 10^3 + tag`. One input revision can change
many outputs, and a client may disconnect between any two, so each change has an ordinal. During a
rollout replicas run different functions, so each has a tag. Clients store these numbers: the
formula and the tag's hash must not change.
"""

import math
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence

from muxd.api.events import EventType, Reason
from muxd.api.record import MAX_REVISION, Record
from muxd.api.resource import WHOLE, Part, Resource, Scope, Traits
from muxd.api.upstream import UpstreamError
from muxd.api.work import Work
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.cache import HistoryBudget, Log
from muxd.core.machine import Idle, Machine, Rules, State
from muxd.core.need import REREAD_SECONDS, Need, Unmet, Unreached, Waiter, Want, unmet_needs
from muxd.core.progress import Semantics
from muxd.core.source import Observer, Source
from muxd.core.store import Store

ORDINALS = 100_000
_TAGS = 1000
_SPAN = ORDINALS * _TAGS
MAX_NARROW_INPUT = MAX_REVISION // _SPAN - 1  # Up to this, a view's revisions fit in 64 bits.
# How to wait for a view's inputs, and to have a bookmark owed to the build that reads them.
Inputs = tuple[Callable[[list[Need]], None], Callable[[Source, int], None]]
# An owed bookmark is forgiven after a while, so one that is still needed is owed again.
_REMINDER_SECONDS = 10.0


def make_tag(code_version: str, attached: Iterable[str]) -> int:
    return zlib.crc32("\0".join([code_version, *sorted(attached)]).encode()) % _TAGS


def view_revision(input_revision: int, tag: int, *, remaining: int = 0) -> int:
    """With no changes of the input revision remaining, it stands for all of that revision."""
    return input_revision * _SPAN + (ORDINALS - 1 - remaining) * _TAGS + tag


def input_revision(revision: int) -> int:
    return revision // _SPAN


class DerivedSource(Source):
    """Its events may rest on its inputs' list proofs, so it is sure only as far as they are."""

    def __init__(
        self, resource: Resource, traits: Traits, history: HistoryBudget, observer: Observer
    ) -> None:
        super().__init__(resource, Scope(), history, observer)
        self.traits, self.semantics = traits, Semantics(derived=True)
        self.tag = 0
        self.inputs: Sequence[Source] = ()
        self.committing = 0  # Where its frontier will be, once a commit under way has ended.
        self._disowned = 0  # An earlier epoch gave this revision to other outputs.

    def rebuild(
        self,
        store: Store,
        revision: int,
        tag: int,
        inputs: Sequence[Source],
        earlier: Log | None = None,
        disowned: int = 0,
    ) -> None:
        """Begin an epoch, perhaps with the changes that led up to it."""
        self.tag, self.inputs, self._disowned = tag, inputs, disowned
        self.ending = Reason.REBUILT, "the view was built anew"
        self.load(store, revision, self.semantics)
        if earlier:
            self.log.prepend(earlier)
        self.progress.sure = 0
        self.advance()

    def commit(self, events: Sequence[tuple[EventType, Record]], whole: int) -> Work[None]:
        """Take all the changes of one input revision. Once begun, this must be finished.

        The frontier moves only at the end, so no snapshot or list is taken in between.
        """
        self.committing = whole
        self.reached(whole)
        try:
            for kind, record in events:
                if not self.serving:  # It was discarded meanwhile.
                    return
                self.apply(kind, record, record.revision)
                if record.revision < whole:
                    yield
        finally:
            self.committing = 0
        self.bookmark(whole)
        if len(events) == ORDINALS:
            # The first can follow the old frontier so closely that its reader had no need to state.
            self.observer.changed()

    def bookmark(self, revision: int) -> None:
        progress = self.progress
        if revision > progress.stream and self.serving and not self.committing:
            progress.stream = progress.frontier = revision
            progress.reached(revision)
            self.advance()

    def advance(self) -> None:
        progress = self.progress
        sure = view_revision(min(source.progress.sure for source in self.inputs), self.tag)
        progress.sure = max(progress.sure, min(sure, progress.frontier))
        self.observer.advanced()

    def align(self, revision: int) -> int:
        return revision - revision % _TAGS + self.tag if revision else 0

    def may_recover(self, revision: int) -> bool:
        return False

    def is_certain(self, revision: int, part: Part = WHOLE) -> bool:
        at = input_revision(revision)
        if revision <= self._disowned:
            return False
        return revision <= self.progress.sure or all(s.is_certain(at) for s in self.inputs)

    def is_unlistable(self, revision: int, part: Part = WHOLE) -> bool:
        return revision <= self._disowned or super().is_unlistable(revision, part)


class Reading(State):
    unmet: Unmet
    sent: float


class Demand(Machine):
    """A view's prover. It passes needs on to the inputs, once the cluster has come that far."""

    def __init__(
        self, view: DerivedSource, waiters: Collection[Waiter], inputs: Inputs, rules: Rules
    ) -> None:
        super().__init__(Idle(), rules)
        self._view = view
        self._waiters = waiters
        self._unreached = Unreached(waiters)
        self._not_before = 0.0
        self._wait_for, self._owe_bookmark = inputs

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        view = self._view
        view.progress.reached(view_revision(max(s.known for s in view.inputs), view.tag))
        match state, answer:
            case Idle(), None:
                # The view is certain when its inputs are, and nothing tells its readers of that.
                for waiter in [w for w in self._waiters if any(n.met for n in w.needs_of(view))]:
                    waiter.wake()
                unmet = unmet_needs(view, self._waiters)
                unsure = any(n.revision > view.progress.head or self._is_lost(n) for _, n in unmet)
                if unsure and now >= self._not_before:
                    return Reading(unmet, now, request=ask.Revision(view))
                self._pass_on(unmet)
                reminder = now + _REMINDER_SECONDS if unmet else math.inf
                state.until = self._not_before if unsure else reminder
            case Reading(unmet=unmet, sent=sent), int() as current:
                self._backoff.reset()
                view.progress.reached(current)
                if self._unreached.judge(unmet, current, sent, now):
                    self._not_before = now + REREAD_SECONDS
                if lost := [need.revision for _, need in unmet if self._is_lost(need)]:
                    # The view moves on first, or the client would start again from the same place.
                    self._owe_bookmark(view.inputs[0], input_revision(current))
                    view.progress.compacted = max(lost)
                    view.observer.advanced()
                return Idle()
            case _, UpstreamError() as error:
                return State(until=now + self._backoff.delay(error.retry_after))
            case _, None if now >= state.until:
                return Idle()
            case _, None:  # Those who need no read do not wait for another's.
                self._pass_on(unmet_needs(view, self._waiters))
        return state

    def _is_lost(self, need: Need) -> bool:
        """Whether an input has newly turned out unable to be certain of what is wanted."""
        view, at = self._view, input_revision(need.revision)
        if need.want is not Want.CERTAIN or need.revision <= view.progress.compacted:
            return False
        return any(not s.is_certain(at) and s.is_unlistable(at) for s in view.inputs)

    def _pass_on(self, unmet: Unmet) -> None:
        inputs, head = self._view.inputs, self._view.progress.head
        needs = [need for _, need in unmet if need.revision <= head]
        move = max((need.revision for need in needs if need.want is not Want.CERTAIN), default=0)
        if move > self._view.committing:
            self._owe_bookmark(inputs[0], input_revision(move))
        doubts = dict.fromkeys(input_revision(n.revision) for n in needs if n.want is Want.CERTAIN)
        wanted = (Need(s, Want.CERTAIN, at, blocking=False) for at in doubts for s in inputs)
        self._wait_for([need for need in wanted if not need.met])
