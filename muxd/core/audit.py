"""Notices that the cluster's history is no longer the one that a source has followed.

After etcd is restored, a watch from the old position is either silent or carries on in the new
history, and neither looks wrong. So a source is audited after each broken watch, and when lists
keep differing from it: the cluster must have reached its position, and have the same state there.

    Idle --> Reading --> Listing --> Pausing --> Idle
"""

from collections.abc import Callable

from muxd.api import events
from muxd.api.events import Reason
from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.budget import Ticket
from muxd.core.listed import Identities
from muxd.core.machine import Idle, Machine, Rules, State
from muxd.core.source import Source

# The rest after an audit, so that a flapping watch does not keep the API server listing.
_PAUSE_SECONDS = 5.0
_PAUSE_PER_OBJECT = 0.0005


class Reading(State): ...


class Listing(State):
    exact: bool = True


class Pausing(State):
    outage: bool = False  # It ends early if the watch recovers.


class Auditor(Machine):
    def __init__(
        self, source: Source, rules: Rules, on_mismatch: Callable[[Reason, str], None]
    ) -> None:
        super().__init__(Idle(), rules)
        self.ticket = Ticket(Auditor)  # All audits together take one subscription's share.
        self._source = source
        self._on_mismatch = on_mismatch
        self._epoch = 0
        self._positions: list[int] = []  # To be audited, in that epoch.

    @property
    def _position(self) -> int:
        return max(self._source.progress.stream, self._source.log.newest)

    def suspect(self) -> None:
        """The source may be continuing in another history from where it is now."""
        source = self._source
        self._forget_old_epoch()
        if source.log.start and source.semantics.audited:
            # The first shows a restore that later writes have covered up, and the last a later one.
            self._positions[1:] = [self._position]
            self.wake()

    def went_back(self, head: int, current: int) -> None:
        why = f"the cluster has gone back from revision {head} to {current}"
        self._on_mismatch(Reason.RESTORED, why)

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        source, health = self._source, self._source.health
        self._forget_old_epoch()
        match state, answer:
            case Reading() | Listing(), _ if not self._positions:
                return Idle()
            # After a first failure the watch is reopened first. A 410 would make this needless.
            case Idle(), None if self._positions and (health.failures != 1 or source.unchecked):
                return Reading(request=ask.Revision(source))
            case Pausing(outage=outage), None if now >= state.until or outage > health.failures:
                return Idle()
            case Reading(), int():  # Every read is observed, whoever asks for it.
                position = max(self._positions[0], source.log.start)
                return Listing(request=ask.ListIdentities(position))
            case Listing(exact=exact), Identities() as listed:
                return self._compare(listed, now, exact=exact)
            case Listing(exact=True), UpstreamError(status=code) if code in ask.NO_EXACT_LIST:
                # A later state still shows all that matters of what went wrong.
                return Listing(False, request=ask.ListIdentities())
            case _, UpstreamError() as error:
                health.unaudited_because = f"cannot check that etcd was not restored: {error}"
                if not health.failures:
                    health.complain(health.unaudited_because)
                pause = self._backoff.delay(error.retry_after)
                return Pausing(health.failures > 0 and not error.retry_after, until=now + pause)
        return state

    def _compare(self, listed: Identities, now: float, *, exact: bool) -> State:
        source, stream = self._source, self._source.progress.stream
        revision, count = listed.revision, len(listed.by_key)
        known = revision >= source.log.start and not source.gaps.around(revision)
        differences = listed.differences(source.cache) if known else ()
        ours = [change.record.key for change in source.log.at(revision)]
        if known and not differences:
            del self._positions[0]
            self._backoff.reset()
            source.health.unaudited_because = ""
            if source.unchecked:
                source.serving, source.unchecked = True, False
                source.health.report(events.State.LIVE)
        elif not known or (revision > stream and not exact):
            self._positions[0] = self._position  # The difference may be on its way.
        elif revision > stream and not any(key in differences for key in ours):
            # So may the rest of a shared revision. The one before it must match.
            return Listing(request=ask.ListIdentities(revision - 1))
        else:
            # A restore and a lost event look the same from here.
            self._on_mismatch(Reason.DIVERGED, f"the state at revision {revision} differs")
        if source.unchecked:  # It is stale until this has an answer.
            return Pausing(until=now + self._backoff.delay() + count * _PAUSE_PER_OBJECT / 10)
        return Pausing(until=now + _PAUSE_SECONDS + count * _PAUSE_PER_OBJECT)

    def _forget_old_epoch(self) -> None:
        if self._epoch != self._source.epoch:
            self._epoch, self._positions = self._source.epoch, []
            self._source.health.unaudited_because = ""
            if self.state.request:
                self._enter(Idle())
