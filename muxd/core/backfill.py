"""Extends a source's log backwards from the API server's own history, for those who resume there.

A temporary source starts from a list at exactly the revision wanted, and follows a watch up to
where the shared log begins. Only that stream can prove the gap complete: a list's blind spot would
span all of it. The changes then join the shared log, so one backfill serves every later place too.

    Idle --> Filling (a turn, a list, a read, a watch) --> Resting, or after a failure, Refusing
"""

from collections.abc import Collection
from itertools import islice

from muxd.api.resource import WHOLE
from muxd.api.upstream import Bookmark, Frame, UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.budget import Ticket
from muxd.core.cache import HistoryBudget
from muxd.core.machine import Idle, Machine, Rules, State
from muxd.core.need import Waiter, Want, unmet_needs
from muxd.core.source import Contradiction, Observer, Source

# Past this, the wait for a turn included, a new snapshot serves a subscriber better.
_SECONDS = 8.0
_PAUSE = 5.0


class Filling(State):
    epoch: int
    start: int
    end: int
    gap: Source


class Resting(State):
    """Or a client that resumes from ever older revisions would keep the API server listing."""


class Refusing(State):
    """Resets those who were waiting, and any who come soon after."""

    epoch: int
    recoverable_after: int


class Backfiller(Machine):
    def __init__(
        self, source: Source, waiters: Collection[Waiter], rules: Rules, queue: dict[Machine, None]
    ) -> None:
        """The first few in the queue, which all sources share, have a turn."""
        super().__init__(Idle(), rules)
        self.ticket: Ticket = Ticket()
        self._source = source
        self._waiters = waiters
        self._queue = queue

    @property
    def is_filling(self) -> bool:
        return isinstance(self.state, Filling)

    def leave_queue(self) -> None:
        if isinstance(self.state, Filling):
            # It is a copy of the resource, in a cycle that may last for minutes.
            self.state.gap.close()
        self._queue.pop(self, None)
        for machine in islice(self._queue, self._rules.max_backfills):
            machine.wake()

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        source = self._source
        match state:
            case Idle() if start := self._oldest_wanted():
                self._queue[self] = None
                self.ticket.restart()
                budget = HistoryBudget(self._rules.backfill_bytes)
                gap = Source(source.resource, source.scope, budget, Observer())
                return Filling(source.epoch, start, source.log.start, gap, until=now + _SECONDS)
            case Filling():
                try:
                    if not self._fill(state, answer, now):
                        return state
                    size = source.cache.size(WHOLE)
                    pace = self._rules.costs.interval(*size, self.ticket.seconds)
                    after: State = Resting(until=min(self.ticket.began, now) + pace)
                except (UpstreamError, Contradiction) as error:
                    source.observer.note(f"cannot backfill: {error}")
                    after = Refusing(state.epoch, source.recoverable_after, until=now + _PAUSE)
                    source.recoverable_after = source.log.start
                self.leave_queue()
                source.observer.changed()
                return after
            case Resting() if now >= state.until:
                return Idle()
            case Refusing() if now >= state.until:
                if source.epoch == state.epoch:
                    source.recoverable_after = state.recoverable_after
                return Idle()
        return state

    def _oldest_wanted(self) -> int:
        source = self._source
        if not source.may_recover(source.log.start):
            return 0
        unmet = [
            pair for pair in unmet_needs(source, self._waiters) if pair[1].want is Want.HISTORY
        ]
        self.ticket.payers = dict.fromkeys(waiter.payer for waiter, _ in unmet)
        return min(filter(source.may_recover, (need.revision for _, need in unmet)), default=0)

    def _fill(self, state: Filling, answer: Answer | None, now: float) -> bool:
        """Take the next step, and say whether that was the last."""
        source, gap, request = self._source, state.gap, state.request
        if (source.epoch, source.log.start) != (state.epoch, state.end):
            return True
        match answer:
            case None if now >= state.until:
                raise UpstreamError("it is too slow")
            case None if not request and self in islice(self._queue, self._rules.max_backfills):
                state.request = ask.ListObjects(source.traits.fields, state.start)
            case ask.Objects(records, revision):
                gap.load(records, revision, source.semantics)
                state.request = ask.Prime(ask.Line.BACKFILL)  # For the watch's bookmark.
            case int():
                seconds, line = ask.SOLICITING_SECONDS, ask.Line.BACKFILL
                state.request = ask.Watch(source.traits.fields, state.start, seconds, line)
                self._rules.budget.charge(self.ticket, 1)
            case list() as frames:
                return self._replay(state, frames)
            case ask.Done():
                raise UpstreamError("its watch ended without a bookmark")
            case UpstreamError() as error:
                return self._replay(state, [error])
        if state.request is not request:
            self.wake()
        return False

    def _replay(self, state: Filling, frames: list[Frame]) -> bool:
        source, gap, start, end = self._source, state.gap, state.start, state.end
        try:
            gap.follow(Bookmark(end, False) if _is_after(f, end) else f for f in frames)
        except UpstreamError as error:
            if error.status != 410:
                raise
        else:
            if gap.progress.stream < end:
                return False
        if gap.progress.stream < end or gap.log.start > start:
            # Compacted, or too large. A later revision may still be had.
            source.recoverable_after = max(source.recoverable_after, start)
        elif gap.cache.identities(end) != source.cache.identities(end):
            raise UpstreamError("its history does not lead to the state that muxd holds")
        else:
            source.log.prepend(list(gap.log.after(start)), start)
            source.observer.note(f"backfilled to revision {start}")
        return True


def _is_after(frame: Frame, revision: int) -> bool:
    return not isinstance(frame, UpstreamError | Bookmark) and frame[1].revision > revision
