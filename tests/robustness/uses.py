"""Whether the ledger or the markers did any work. A muxd that ignored them would break nothing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from tests.robustness.evidence import CALM, MARKER, RESOURCES, Delivery, Evidence, Subscription

_ENOUGH = 0.1
_TELLING = 500  # Fewer changes may all have come during the faults that disable it.


class Use(NamedTuple):
    replica: str
    calm: bool  # In the last round, which had no fault. Otherwise in all that had.
    aided: int  # Changes that it released before any other proof on the wire would have let it.
    changes: int

    @property
    def is_enough(self) -> bool:
        return self.aided > _ENOUGH * self.changes or (not self.calm and self.changes < _TELLING)


def uses(evidence: Evidence) -> Iterator[Use]:
    """By each subscriber that stays on one replica, and has several resources in one order."""
    calm = [round for round in evidence.rounds if CALM in round.faults]
    for history in evidence.histories if calm else ():
        wanted, deliveries = history.subscription, history.deliveries
        if len(wanted.replicas) == 1 and wanted.ordered and len(wanted.resources) > 1:
            yield _use(evidence, wanted, (d for d in deliveries if d.time < calm[0].began), False)
            yield _use(evidence, wanted, (d for d in deliveries if d.time > calm[-1].began), True)


def _use(evidence: Evidence, wanted: Subscription, got: Iterable[Delivery], calm: bool) -> Use:
    """Only a proof takes a source over a revision that no watch shows."""
    (replica,) = wanted.replicas
    watched = {change.revision for change in evidence.truth if change.resource in RESOURCES}
    foreign = [r for r in range(evidence.revision + 1) if r not in watched]
    streams = [_Stream(evidence, replica, resource) for resource in wanted.resources]
    changes = [d for d in got if d.state and not d.in_snapshot and d.key != MARKER]
    aided = sum(
        min(stream.at(change.time) for stream in streams)
        < foreign[bisect_left(foreign, change.revision) - 1]
        for change in changes
    )
    return Use(replica, calm, aided, len(changes))


class _Stream:
    """How far a replica had been sent a resource, leaving out its marker's events."""

    def __init__(self, evidence: Evidence, replica: str, resource: str) -> None:
        markers = {change.revision for change in evidence.truth if change.key == MARKER}
        changes = (arrival for arrival in evidence.arrivals if arrival.revision not in markers)
        sent = sorted(
            (each.time, each.revision)
            for each in (*evidence.loads, *changes, *evidence.bookmarks)
            if (each.replica, each.resource) == (replica, resource)
        )
        self._times = [time for time, _ in sent]
        self._highest = list(accumulate((revision for _, revision in sent), max, initial=0))

    def at(self, time: float) -> int:
        return self._highest[bisect_right(self._times, time)]
