"""Proof by a solicited bookmark, and the reads that show whether the cluster has come so far.

Idle --> [Hoping] --> Priming --> Soliciting --> Idle
"""

import math

from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.budget import MIN_INTERVAL
from muxd.core.intake import Effort, Intake, Share
from muxd.core.machine import Idle, Rules, State
from muxd.core.need import REREAD_SECONDS, Unmet, Unreached

BOOKMARK_SECONDS = 1.3  # About how long one takes.
# How long a busy source gets to prove itself, before its watch is reopened for a bookmark.
_GRACE = 0.25
# How often the revision is read again, if need be, while a bookmark is awaited.
_REREAD = 0.3
# After each miss in a row, other proofs serve for this long. One miss says little: a proxy may
# have sent the read and the watch to different servers.
_PAUSES = {True: (2.0, 10.0, 300.0), False: (1.0, 2.0, 10.0)}  # By whether lists are proofs.


class Hoping(State):
    unmet: Unmet


class Priming(State): ...


class Soliciting(State):
    watch: ask.Watch
    revision: int
    since: float


class Solicitor(Effort):
    def __init__(self, intake: Intake, share: Share, rules: Rules) -> None:
        super().__init__(intake, share, rules)
        self.works: bool | None = None  # None until one has come, or it has given up.
        self._misses = self._newest_at_last_bookmark = 0
        self._paused_until = 0.0
        if self._source.storage == "events":
            # They get none, and reopening their watch to find that out invites a 410.
            self.works, self._paused_until = False, math.inf

    def is_available(self, now: float) -> bool:
        return now >= self._paused_until

    @property
    def is_hopeless(self) -> bool:
        untested = not self._rules.lore.bookmarks_work
        return self.works is False or (self._misses > 0 and untested)

    def _attempt(self, idle: State, unmet: Unmet, now: float) -> State:
        log = self._source.log
        if not unmet:
            return idle
        busy = log.newest > max(self._newest_at_last_bookmark, log.start)
        self._newest_at_last_bookmark = log.newest
        return Hoping(unmet, until=now + _GRACE * busy)

    def _continue(self, state: State, answer: Answer | None, now: float) -> State:
        match state, answer:
            case Hoping(unmet=unmet), None:
                if all(need.met for _, need in unmet) or not self._unmet(now):
                    return Idle()
                if now >= state.until:
                    return Priming(request=ask.Prime(ask.Line.BOOKMARK))
            case Priming(), int() as current:
                self._backoff.reset()
                return self._solicit(current, now)
            case Priming(), UpstreamError() as error:
                return self._failed(error, now)
            case Soliciting() as soliciting, _:
                return self._await_bookmark(soliciting, answer is not None, now)
        return state

    def _solicit(self, current: int, now: float) -> State:
        """The read has also brought upstream's watch cache, and so its bookmark, up to date."""
        if self._source.progress.stream >= current or not self._unmet(now):
            self._not_before = now + MIN_INTERVAL
            return Idle()
        self._not_before = now + 1
        self._health.unproved_because = (
            "the API server has not sent the bookmark that was asked for"
        )
        if (watch := self._intake.follower.reopen(soliciting=True)) is None:
            return Idle()
        self._rules.budget.charge(self.ticket, 1)
        self._health.proofs["bookmark"] += 1
        return Soliciting(watch, current, now, until=now + _REREAD)

    def _await_bookmark(self, state: Soliciting, reread: bool, now: float) -> State:
        source, follower = self._source, self._intake.follower
        if source.progress.stream >= state.revision:
            self._health.unproved_because, self._misses = "", 0
            if source.log.newest < state.revision:
                self.works = self._rules.lore.bookmarks_work = True
        elif follower.ran_out is state.watch:
            self._missed(now)
        elif follower.state.request is not state.watch:
            self._intake.relist_for_snapshots(self._unmet(now), now)
        else:
            if reread:
                state.request = None
            elif now >= state.until:
                state.until = now + _REREAD
                # So that the bookmark on its way also serves those who have begun to wait since.
                # A lasting need stands for every later event.
                wanted = (source.known if n.lasting else n.revision for _, n in self._unmet(now))
                if not state.request and max(wanted, default=0) > self._intake.last_read:
                    state.request = ask.Revision(source)
            return state
        self._health.proof_seconds["bookmark"] += now - state.since
        return Idle()

    def _missed(self, now: float) -> None:
        pauses = _PAUSES[self._rules.lists]
        self._misses = min(self._misses + 1, len(pauses))
        self._paused_until = now + pauses[self._misses - 1]
        if self._misses == len(pauses):
            self.works = False
        self._source.observer.advanced()  # Its needs go elsewhere.


class Reading(State):
    unmet: Unmet  # Only a read that begins after a need arose can show it to be impossible.
    sent: float


class Scout(Effort):
    """Reads the revision for needs that are beyond any that muxd has seen."""

    def __init__(self, intake: Intake, share: Share, rules: Rules) -> None:
        super().__init__(intake, share, rules)
        self.unreached = Unreached(intake.waiters)

    def _attempt(self, idle: State, unmet: Unmet, now: float) -> State:
        return Reading(unmet, now, request=ask.Current()) if unmet else idle

    def _continue(self, state: State, answer: Answer | None, now: float) -> State:
        match state, answer:
            case Reading(unmet=unmet, sent=sent), int() as current:
                self._backoff.reset()
                beyond = self.unreached.judge(unmet, current, sent, now)
                self._not_before = now + (REREAD_SECONDS if beyond else 0)
                self._source.observer.advanced()
                return Idle()
            case Reading(), UpstreamError() as error:
                return self._failed(error, now)
        return state
