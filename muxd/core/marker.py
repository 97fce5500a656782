"""Proof by a marker: muxd annotates one object, and the event of that proves the source.

The write itself is never taken for a proof, so no fault of a marker can release an event.

    Idle --> Writing --> Awaiting --> Idle
"""

from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.cache import ECHO, Cause
from muxd.core.intake import Effort, Intake, Share
from muxd.core.machine import Idle, Rules, State
from muxd.core.need import Unmet

# What only markers' own events wait for is left this long, since the next write may meet it.
_AFTERMATH = 0.5
_RETRY_SECONDS = 1.0
# A patch costs the API server about 12 ms, so this keeps it under a tenth of a core.
INTERVAL = 0.13


class Writing(State):
    needed: int
    since: float


class Awaiting(State):
    revision: int


class Marker(Effort):
    def __init__(self, intake: Intake, share: Share, rules: Rules) -> None:
        super().__init__(intake, share, rules)
        self.active_until = 0.0
        self._error = self._told = ""
        self._failures = 0

    @property
    def is_present(self) -> bool:
        return self._source.cache.store.get(self._source.marker) is not None

    @property
    def is_usable(self) -> bool:
        return not self._error and self.is_present

    @property
    def is_retrying(self) -> bool:
        """After a failure it goes on trying, while other proofs are asked for too."""
        return bool(self._error) and self.is_present

    @property
    def trouble(self) -> str:
        source = self._source
        if not (source.marker and source.serving):
            return ""
        if not self.is_present:
            outside = f", or not among those{source.scope}" if str(source.scope) else ""
            return f"the marker {source.marker} is missing{outside}"
        return self._error and f"the marker {source.marker} cannot be written: {self._error}"

    def report(self) -> None:
        if (trouble := self.trouble) and trouble != self._told:
            self._source.observer.warn(f"{trouble}; other proofs take over")
        self._told = trouble

    def _attempt(self, idle: State, unmet: Unmet, now: float) -> State:
        if not unmet:
            return idle
        needed = max(need.revision for _, need in unmet)
        # Replicas that hold the same event write the same value, which makes one write of two.
        value = f"{needed}.{self._failures}"
        if all(need.cause is Cause.MARK for _, need in unmet):
            value += f".{ECHO}"
        return Writing(needed, now, request=ask.Annotate(self._source.marker, value))

    def _continue(self, state: State, answer: Answer | None, now: float) -> State:
        source, intake = self._source, self._intake
        match state, answer:
            case Writing(needed=needed, since=since), int() | UpstreamError() as outcome:
                intake.count("marker", now - since)
                self._not_before = min(self.ticket.began, now) + INTERVAL
                if isinstance(outcome, UpstreamError):
                    return self._refused(outcome, now)
                if outcome <= needed:
                    return self._refused(UpstreamError("the write changed nothing"), now)
                self._error, self.active_until = "", now + _AFTERMATH
                self._backoff.reset()
                return Awaiting(outcome, until=now + 1)
            case Awaiting(revision=revision), None:
                if max(source.log.newest, source.progress.sure) >= revision:
                    return Idle()
                if not (unmet := self._unmet(now)):
                    return Idle()
                if now >= state.until:
                    state.until = now + 1
                    intake.behind(now)
                    intake.relist_for_snapshots(unmet, now)
        return state

    def _refused(self, error: UpstreamError, now: float) -> State:
        self._error, self._failures = str(error), self._failures + 1
        self._not_before = now + max(_RETRY_SECONDS, self._backoff.delay(error.retry_after))
        self.report()
        self._source.observer.advanced()  # Its needs go elsewhere.
        return Idle()
