"""One request's hold on its sources, and what it is waiting for from each."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from muxd.api.errors import HubError
from muxd.core.lane import Lane
from muxd.core.need import Need, Want
from muxd.core.source import Source
from muxd.hub.domains import Domains
from muxd.hub.flag import Flag
from muxd.hub.plan import require_fields
from muxd.hub.runner import Runner


class Waiter(ABC):
    def __init__(self, runners: Iterable[Runner], domains: Domains) -> None:
        self.runners = {runner.source: runner for runner in runners}
        self.closed = False
        self._domains = domains
        self._ready = Flag()
        self._error: HubError | None = None
        self._needs: list[Need] = []
        # By source: the oldest blocking need that is still unmet, and when it arose.
        self._blocked: dict[Source, tuple[Need, float]] = {}
        for runner in self.runners.values():
            runner.acquire(self)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._wait_for([])
            for runner in self.runners.values():
                runner.release(self)

    def wake(self) -> None:
        self._ready.set()

    def review(self) -> None:
        self.wake()

    def fail(self, error: HubError) -> None:
        self._error = self._error or error
        self.wake()

    def raise_failure(self) -> None:
        if self._error:
            raise self._error

    @abstractmethod
    def not_reached(self, source: Source, current: int) -> None:
        """What it needs is beyond the cluster's current revision."""

    def needs_of(self, source: Source) -> Iterable[Need]:
        return (need for need in self._needs if need.source is source)

    def blocked_for(self, source: Source) -> float:
        need, since = self._blocked.get(source, (None, 0))
        return time.monotonic() - since if need and not need.met else 0

    def cause(self, source: Source) -> str:
        """Why a source is not giving what is needed."""
        runner = self.runners[source]
        if runner.health.failing:
            return runner.health.last_error
        if not source.serving:
            return "its list has not finished"
        for need in self.needs_of(source):
            if need.want is Want.HISTORY:
                return "muxd is reading the changes from before it started"
            for side in (source, need.peer) if need.peer else ():
                if error := self.runners[side].read_error:
                    return f"to compare revisions, muxd must read {side.name}: {error}"
        return runner.cause

    def _require_fields(self, lanes: Iterable[Lane]) -> None:
        """A custom resource's fields are known only once it has synced, and can change."""
        for lane in lanes:
            if lane.filter.fields and lane.source.serving:
                known = self.runners[lane.source].traits.fields
                require_fields(lane.filter.resource, lane.filter.fields, known)

    def _released(self, need: Need, seconds: float) -> None:  # noqa: B027 (it is optional)
        """A blocking need has been met."""

    def _wait_for(self, needs: list[Need]) -> None:
        if not needs and not self._needs:
            return
        for need in self._needs:
            self.runners[need.source].waiting.discard(self)
        before, self._blocked, self._needs = self._blocked, {}, needs
        for need, since in before.values():
            if need.met:
                self._released(need, time.monotonic() - since)
        for need in needs:
            runner = self.runners[need.source]
            runner.waiting.add(self)
            runner.attend()
            if need.want is Want.DOMAIN and need.peer:
                self._domains.join(self.runners[need.peer], runner, self)
            if need.blocking and need.source not in self._blocked:
                oldest = before.get(need.source)
                if oldest is None or oldest[0].met:
                    oldest = need, time.monotonic()
                self._blocked[need.source] = oldest
