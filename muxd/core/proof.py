"""Asks upstream for proofs of one source, only while someone waits, once for all who wait.

Idle --> Queued --plan--> Listing --(it differs)--> Lagging --> Idle
                    |---> Reading
                    +---> [Hoping] --> Reading --> Soliciting --> Idle
"""

import enum
import math
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.audit import Auditor
from muxd.core.follow import Follower
from muxd.core.machine import Backoff, Idle, Machine, Rules, State
from muxd.core.need import Need, Unmet, Waiter, Want, tell_unreached, unmet_needs
from muxd.core.source import Contradiction, Source

# A list costs upstream up to about 20 µs an object, so this pace takes under a tenth of a core.
MIN_INTERVAL = 0.1
INTERVAL_PER_OBJECT = 0.00026
# At this size the pace is about the second that a solicited bookmark takes.
LARGE_SOURCE = 5000
# How long a busy source gets to prove itself, before its watch is reopened for a bookmark.
_GRACE = 0.25
# How often the revision is read again, if need be, while a bookmark is awaited.
_REREAD = 0.3
# How long lists may differ, with nothing arriving, before the watch is reopened. It doubles,
# or a stream that is merely slow would be cut every time.
_PATIENCE = 4.0
# A snapshot that has waited this long is worth resetting the source's other subscribers.
_RELIST_AFTER = 10.0
_LAGGING = "the API server has changes that its watch has not delivered"
_FRONTIERS = (Want.FRONTIER, Want.SNAPSHOT, Want.READ)


class Proof(enum.Enum):
    LIST = enum.auto()  # A fresh list.
    EXACT = enum.auto()  # A list at exactly a revision.
    BOOKMARK = enum.auto()
    REVISION = enum.auto()  # No proof: it only shows whether the cluster has come so far.


class Pace(msgspec.Struct):
    """The times before which no attempt, bookmark or exact list is asked for."""

    attempt: float = 0
    bookmark: float = 0
    exact: float = 0
    exact_is_next: bool = False  # It alternates with the rest, so that neither starves the other.


def plan(source: Source, needs: list[Need], pace: Pace, now: float, *, lists: bool) -> Proof | None:
    """The one attempt that helps most."""
    frontier = any(need.want in _FRONTIERS for need in needs)
    exact = _exact_revisions(source, needs, lists=lists)
    # One bookmark settles every resumed subscriber, where each would need its own list.
    lists_are_dear = len(source.cache.store) > LARGE_SOURCE or len(exact) > 3
    if (frontier or exact) and (lists_are_dear or not lists) and now >= pace.bookmark:
        return Proof.BOOKMARK
    unknown = any(need.revision > source.progress.head for need in needs)
    other = Proof.LIST if frontier and lists else Proof.REVISION if unknown else None
    if exact and now >= pace.exact and (pace.exact_is_next or not other):
        return Proof.EXACT
    return other


def _exact_revisions(source: Source, needs: list[Need], *, lists: bool) -> set[int]:
    """Where lists prove nothing, one may still show what the state at a revision is."""
    want, progress = Want.CERTAIN if lists else Want.READ, source.progress
    wanted = (need.revision for need in needs if need.want is want)
    return {revision for revision in wanted if progress.compacted < revision <= progress.head}


class Mark(NamedTuple):
    """A source as it stood when a request was sent."""

    time: float
    epoch: int
    stream: int
    head: int


class Queued(State): ...


class Listing(State):
    unmet: Unmet  # Only a read that begins after a need arose can show it to be impossible.
    sent: Mark


class Reading(State):
    unmet: Unmet
    solicit: bool


class Hoping(State):
    unmet: Unmet


class Soliciting(State):
    watch: ask.Watch
    revision: int
    since: float


class Lagging(State):
    stream: int


class Prover(Machine):
    def __init__(
        self, follower: Follower, auditor: Auditor, waiters: Collection[Waiter], rules: Rules
    ) -> None:
        super().__init__(Idle(), rules)
        self._source, self._health = follower.source, follower.source.health
        self._follower = follower
        self._auditor = auditor
        self._waiters = waiters
        # Events get no bookmarks, and reopening their watch to find that out invites a 410.
        self._pace = Pace(bookmark=math.inf if self._source.storage == "events" else 0)
        self._exact_backoff = Backoff(rules.chance)
        self._epoch = self._newest_at_last_bookmark = self._last_read = 0
        self._next_read = 0.0
        self._behind: tuple[int, float, float] | None = None  # The stream, since when, patience.

    def begin_read(self, now: float) -> Mark:
        """Anyone's read of the current revision passes through here and `end_read`."""
        if self._health.read_error and now < self._next_read:
            raise self._health.read_error.with_traceback(None)
        return self._mark("revision", now)

    def end_read(self, sent: Mark, answer: int | UpstreamError, now: float) -> None:
        self._health.proof_seconds["revision"] += now - sent.time
        if isinstance(answer, UpstreamError):
            self._health.read_error, self._next_read = answer, now + (answer.retry_after or 0)
            return
        self._health.read_error, self._last_read = None, answer
        self._follower.hurry()
        self._auditor.observe(answer, sent.epoch, sent.head)
        if self._source.epoch == sent.epoch:
            self._source.progress.reached(answer)

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        source = self._source
        if self._epoch != source.epoch:  # What was asked about another says nothing of this one.
            self._epoch = source.epoch
            return Idle()
        match state, answer:
            case Idle(), None:
                return self._idle(state, now)
            case Queued(), None if now >= state.until:
                return self._attempt(now)
            case Listing() as listing, ask.Identities() | UpstreamError() as outcome:
                return self._listed(listing, outcome, now)
            case Lagging(stream=stream), None:
                if now >= state.until or source.progress.stream != stream or not self._unmet():
                    return Idle()
            case Hoping(unmet=unmet), None:
                if all(need.met for _, need in unmet):
                    return Idle()
                if now >= state.until:
                    return Reading(unmet, True, request=ask.Revision(source))
            case Reading(unmet=unmet, solicit=solicit), int() as current:
                self._backoff.reset()
                tell_unreached(unmet, self._waiters, current)
                return self._solicit(current, now) if solicit else Idle()
            case Reading(), UpstreamError() as error:
                return self._failed(error, now)
            case Soliciting() as soliciting, _:
                return self._await_bookmark(soliciting, answer is not None, now)
        return state

    def _unmet(self) -> Unmet:
        source = self._source
        if not source.serving or source.semantics.polled:
            return []
        return [pair for pair in unmet_needs(source, self._waiters) if self._can_help(pair[1])]

    def _can_help(self, need: Need) -> bool:
        progress = self._source.progress
        if need.want is not Want.CERTAIN or need.revision > progress.head:
            return need.want is not Want.HISTORY
        # Certainty is only permission to rely on lists.
        return self._rules.lists and need.revision > progress.compacted

    def _idle(self, state: State, now: float) -> State:
        pace, lists = self._pace, self._rules.lists
        if now < pace.attempt:
            state.until = pace.attempt
            return state
        needs = [need for _, need in self._unmet()]
        if not needs:
            self._behind, self._health.unproved_because = None, ""
        elif not lists and now < pace.bookmark and any(n.want in _FRONTIERS for n in needs):
            why = "it sends no bookmarks, so --proofs=stream cannot order it"
            self._health.unproved_because = why
            self._relist_for_snapshots(now, after=-1)
        if plan(self._source, needs, pace, now, lists=lists):
            return Queued(until=self._rules.rate.turn(now))
        state.until = now + 1 if needs else math.inf
        return state

    def _attempt(self, now: float) -> State:
        source, pace, lists, unmet = self._source, self._pace, self._rules.lists, self._unmet()
        needs = [need for _, need in unmet]
        proof = plan(source, needs, pace, now, lists=lists)
        pace.exact_is_next = proof is not Proof.EXACT
        match proof:
            case Proof.LIST | Proof.EXACT:
                at = 0 if proof is Proof.LIST else min(_exact_revisions(source, needs, lists=lists))
                objects = len(source.cache.store)
                pace.attempt = now + max(MIN_INTERVAL, objects * INTERVAL_PER_OBJECT)
                sent = self._mark("exact" if at else "list", now)
                return Listing(unmet, sent, request=ask.ListIdentities(at))
            case Proof.BOOKMARK:
                busy = source.log.newest > max(self._newest_at_last_bookmark, source.log.start)
                self._newest_at_last_bookmark = source.log.newest
                return Hoping(unmet, until=now + _GRACE * busy)
            case Proof.REVISION:
                pace.attempt = now + MIN_INTERVAL
                return Reading(unmet, False, request=ask.Revision(source))
        return Idle()

    def _listed(self, state: Listing, answer: ask.Identities | UpstreamError, now: float) -> State:
        assert isinstance(state.request, ask.ListIdentities)
        source, sent, exactly = self._source, state.sent, state.request.exactly
        self._health.proof_seconds["exact" if exactly else "list"] += now - sent.time
        if isinstance(answer, UpstreamError):
            return self._failed(answer, now, exactly)
        (self._exact_backoff if exactly else self._backoff).reset()
        if not exactly:
            self._auditor.observe(answer.revision, sent.epoch, sent.head)
        try:
            if source.epoch != sent.epoch:
                return Idle()
            matched = source.compare(*answer, as_proof=self._rules.lists)
        except Contradiction as contradiction:
            self._follower.contradicted(contradiction, now)
            return Idle()
        if not exactly:
            tell_unreached(state.unmet, self._waiters, answer.revision)
        if matched:
            self._behind, self._health.unproved_because = None, ""
            return Idle()
        # The missing events should be on their way. Another list is useless until they come.
        self._health.unproved_because = _LAGGING
        if not exactly:
            self._relist_for_snapshots(now)
        if self._behind is None or self._behind[0] != sent.stream:
            self._behind = sent.stream, now, _PATIENCE
        elif now - self._behind[1] > self._behind[2]:
            self._behind = sent.stream, now, min(self._behind[2] * 2, 60)
            self._follower.reopen()
            self._auditor.suspect()
        return Lagging(sent.stream, until=now + 1)

    def _solicit(self, current: int, now: float) -> State:
        """The read has also brought upstream's watch cache, and so its bookmark, up to date."""
        if not self._unmet() or self._source.progress.stream >= current:
            return Idle()
        health, self._pace.attempt = self._health, now + 1
        health.unproved_because = "the API server has not sent the bookmark that was asked for"
        if (watch := self._follower.solicit()) is None:
            return Idle()
        health.proofs["bookmark"] += 1
        return Soliciting(watch, current, now, until=now + _REREAD)

    def _await_bookmark(self, state: Soliciting, reread: bool, now: float) -> State:
        rate = self._rules.rate
        if self._source.progress.stream >= state.revision:
            self._health.unproved_because = ""
        elif self._follower.ran_out is state.watch:
            self._pace.bookmark = now + (300 if self._rules.lists else 10)
        elif self._follower.state.request is not state.watch:
            self._relist_for_snapshots(now)
        else:
            if reread:
                state.request = None
            elif now >= state.until:
                state.until = now + _REREAD
                # So that the bookmark on its way also serves those who have begun to wait since.
                newer = any(need.revision > self._last_read for _, need in self._unmet())
                if newer and not state.request and rate.due <= now:
                    rate.turn(now)
                    state.request = ask.Revision(self._source)
            return state
        self._health.proof_seconds["bookmark"] += now - state.since
        return Idle()

    def _failed(self, error: UpstreamError, now: float, exactly: int = 0) -> State:
        pace, progress = self._pace, self._source.progress
        self._health.unproved_because = str(error)
        if not exactly:
            pace.attempt = max(pace.attempt, now + self._backoff.delay(error.retry_after))
        elif error.status in ask.NO_EXACT_LIST:
            progress.compacted = max(progress.compacted, exactly)
            self._source.observer.changed()
        else:  # Only those who want this revision wait for it, so this slows no other proof.
            pace.exact = now + self._exact_backoff.delay(error.retry_after)
        return Idle()

    def _relist_for_snapshots(self, now: float, after: float = _RELIST_AFTER) -> None:
        source = self._source
        floors = [
            need.revision
            for waiter, need in self._unmet()
            if need.want is Want.SNAPSHOT and need.revision <= source.progress.head
            if waiter.blocked_for(source, now) > after
        ]
        if floors and not self._health.failures:
            # At exactly that revision: a later one would leave the other sources behind in turn.
            self._follower.relist(max(floors), "a snapshot needed more than could be proved")

    def _mark(self, kind: str, now: float) -> Mark:
        self._health.proofs[kind] += 1
        progress = self._source.progress
        return Mark(now, self._source.epoch, progress.stream, progress.head)
