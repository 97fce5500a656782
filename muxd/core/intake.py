"""What every way of proving a source has in common: whom it serves, and what an answer means."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

from muxd.api.resource import Part
from muxd.api.upstream import UpstreamError
from muxd.core.account import Account
from muxd.core.ask import Answer
from muxd.core.audit import Auditor
from muxd.core.budget import Ticket
from muxd.core.follow import Follower
from muxd.core.listed import Identities
from muxd.core.machine import Idle, Machine, Rules, State
from muxd.core.need import TRAILING_SECONDS, Unmet, Waiter, Want
from muxd.core.source import Contradiction

# How long a watch may be known to be behind, with nothing arriving, before it is reopened. It
# doubles, or a stream that is merely slow would be cut every time.
_PATIENCE = 4.0
# A snapshot that has waited this long is worth resetting the source's other subscribers.
_RELIST_AFTER = 10.0
_KEPT_SECONDS = 1.0
_LAGGING = "the API server has changes that its watch has not delivered"


class Mark(NamedTuple):
    """A source as it stood before a request was sent."""

    time: float
    epoch: int
    stream: int
    head: int


@dataclass
class Kept:
    answer: Identities
    as_proof: bool
    exact: bool
    mark: Mark
    appended: int  # The log's count when it was last compared.


class Intake:
    def __init__(
        self,
        follower: Follower,
        auditor: Auditor,
        waiters: Collection[Waiter],
        account: Account | None,
    ) -> None:
        self.source, self.health = follower.source, follower.source.health
        self.follower, self.waiters = follower, waiters
        self.last_read = 0
        self._auditor, self._account = auditor, account
        self._next_read = 0.0
        self._kept: dict[Part, Kept] = {}
        self._behind = (0, 0), math.inf, _PATIENCE  # The epoch and stream, since when, patience.

    @property
    def is_behind(self) -> bool:
        return self._behind[0] == (self.source.epoch, self.source.progress.stream)

    def mark(self, now: float) -> Mark:
        source = self.source
        return Mark(now, source.epoch, source.progress.stream, source.progress.head)

    def count(self, kind: str, seconds: float) -> None:
        self.health.proofs[kind] += 1
        self.health.proof_seconds[kind] += seconds

    def begin_read(self, now: float) -> Mark:
        """Anyone's read of the API server's revision passes through here and `end_read`."""
        if self.health.read_error and now < self._next_read:
            raise self.health.read_error.with_traceback(None)
        return self.mark(now)

    def read_failed(self, error: UpstreamError, now: float) -> None:
        self.health.read_error, self._next_read = error, now + (error.retry_after or 0)

    def end_read(self, first: Mark, current: int, waited: float) -> bool:
        """Whether that is the answer. One below a revision already seen must be read again.

        `waited` is from the first answer to the sending of this read.
        """
        self.health.read_error = None
        self.follower.hurry()
        if self._steps_back(first, current):
            if waited <= TRAILING_SECONDS:
                return False
            self._auditor.went_back(first.head, current)
        elif self.source.epoch == first.epoch:
            self.source.reached(current)
        self.last_read = current
        return True

    def take_list(
        self, sent: Mark, answer: Identities, now: float, *, as_proof: bool, exact: bool = False
    ) -> bool:
        """Whether it matches. If not, the missing events should be on their way, so it is kept."""
        if self.source.epoch != sent.epoch or self._steps_back(sent, answer.revision):
            return False
        if self._compare(answer, now, as_proof=as_proof, exact=exact):
            return True
        if self.source.epoch == sent.epoch and not self.source.gaps.around(answer.revision):
            self._kept[answer.part] = Kept(
                answer, as_proof, exact, self.mark(now), self.source.log.appended
            )
            if self.source.progress.stream == sent.stream:
                self.behind(now)
        return False

    def review(self, now: float) -> None:
        """Compare the kept lists again, if the events that they lacked may have come."""
        source = self.source
        for part, kept in list(self._kept.items()):
            if kept.mark.epoch != source.epoch or now >= kept.mark.time + _KEPT_SECONDS:
                del self._kept[part]
            elif source.log.appended != kept.appended and source.log.newest >= kept.answer.newest:
                kept.appended = source.log.appended
                if self._compare(kept.answer, now, as_proof=kept.as_proof, exact=kept.exact):
                    del self._kept[part]

    @property
    def keeps_lists(self) -> bool:
        return bool(self._kept)

    def useless_until(self, part: Part) -> float:
        """Another list of it would only differ too."""
        return self._kept[part].mark.time + _KEPT_SECONDS if part in self._kept else 0

    def _compare(self, answer: Identities, now: float, *, as_proof: bool, exact: bool) -> bool:
        # It may have been asked for before the ledger could be used.
        account = self._account if as_proof and not exact else None
        if account and account.overrules(answer.revision):
            if account.owes(self.source.progress.sure, answer.revision):
                self.behind(now)
                return False
            as_proof = False
        try:
            matched = self.source.compare(answer, as_proof=as_proof)
        except Contradiction as contradiction:
            self.follower.contradicted(contradiction, now)
            return False
        if matched:
            self.health.unproved_because = ""
        return matched

    def behind(self, now: float) -> None:
        """Its watch is known to owe events."""
        self.health.unproved_because = _LAGGING
        position, since, patience = self._behind
        if not self.is_behind:
            self._behind = (self.source.epoch, self.source.progress.stream), now, _PATIENCE
        elif now - since > patience:
            self._behind = position, now, min(patience * 2, 60)
            self.follower.reopen()
            self._auditor.suspect()

    def relist_for_snapshots(self, unmet: Unmet, now: float, after: float = _RELIST_AFTER) -> None:
        source = self.source
        floors = [
            need.revision
            for waiter, need in unmet
            if need.want is Want.SNAPSHOT and need.revision <= source.known
            if waiter.blocked_for(source, now) > after
        ]
        if floors and not self.health.failures:
            # At exactly that revision: a later one would leave the other sources behind in turn.
            self.follower.relist(max(floors), "a snapshot needed more than could be proved")

    def _steps_back(self, sent: Mark, current: int) -> bool:
        source = self.source
        if back := source.semantics.audited and source.epoch == sent.epoch and current < sent.head:
            self._auditor.suspect()  # A restored cluster may be past the head by the next read.
        return back


Share = Callable[[Machine, float], Unmet]  # The needs that a machine is to meet, as of a time.


class Effort(Machine):
    """One way of meeting needs. It makes requests only while the prover gives it some."""

    def __init__(self, intake: Intake, share: Share, rules: Rules) -> None:
        super().__init__(Idle(), rules)
        self.ticket: Ticket = Ticket()
        self._intake, self._source, self._health = intake, intake.source, intake.health
        self._share = share
        self._epoch = self._source.epoch
        self._not_before = 0.0

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        if self._epoch != self._source.epoch:  # What was asked about another says nothing of this.
            self._epoch = self._source.epoch
            return Idle()
        if not isinstance(state, Idle):
            abandoned = self.ticket.queued and not self._unmet(now)
            return Idle() if abandoned else self._continue(state, answer, now)
        state.until = self._not_before if now < self._not_before else math.inf
        if now < self._not_before:
            return state
        self.ticket.payers.clear()
        self.ticket.restart()
        return self._attempt(state, self._unmet(now), now)

    def _unmet(self, now: float) -> Unmet:
        unmet = self._share(self, now)
        self._rules.budget.bill(self.ticket, (waiter.payer for waiter, _ in unmet))
        return unmet

    def _failed(self, error: UpstreamError, now: float) -> State:
        self._health.unproved_because = str(error)
        self._not_before = max(self._not_before, now + self._backoff.delay(error.retry_after))
        return Idle()

    @abstractmethod
    def _attempt(self, idle: State, unmet: Unmet, now: float) -> State: ...

    @abstractmethod
    def _continue(self, state: State, answer: Answer | None, now: float) -> State: ...
