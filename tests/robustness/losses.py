"""Where replicas lost history, going by the wire. A relist or a rebuild needs a cause to count."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import ORDINALS, VIEW, VIEW_INPUTS, Evidence, Load
from tests.robustness.overflow import Overflows
from tests.robustness.waits import Waits

# After any other fault the API server can still continue a watch, so a 410 is muxd's own doing.
_FORGETFUL = {"start", "compact", "compact-ledger", "kill-apiserver", "kill-etcd"}


@dataclass(frozen=True, kw_only=True)
class Loss:
    """One replica can no longer continue one source from before a revision."""

    replica: str
    resource: str
    revision: int
    time: float  # That of its cause, since subscribers may be told before the new state is there.
    reasons: frozenset[str] = frozenset()  # What it may tell those who were connected.
    until: float = math.inf  # When all of those have been told.
    exact: bool = False  # The revision was chosen in advance, so subscribers may have passed it.
    # If set, no history is lost: some subscribers were only taken past this object's events.
    late: Overlooked | None = field(default=None, compare=False)


class _Cause(NamedTuple):
    time: float
    reasons: tuple[str, ...] = ()


class Losses:
    def __init__(self, evidence: Evidence, overlooked: Sequence[Overlooked]) -> None:
        self._evidence = evidence
        self._overflows = Overflows(evidence)
        self._waits = Waits(evidence)
        self._last: dict[tuple[str, str], Load] = {}
        self._reloads = list(_late(evidence, overlooked))  # A view is rebuilt for those too.
        self._rebuilt_for: set[int] = set()  # Relists, by their place among the reloads.
        for load in sorted(evidence.loads, key=attrgetter("time")):
            if load.time <= evidence.ended:  # Or it is for the next round to judge.
                self._judge(load)
        self._recorded = [*self._reloads, *_forgotten(evidence)]

    def of(self, replica: str, resource: str, time: float) -> Iterator[Loss]:
        """Those that had happened by a time, apart from overflows."""
        for loss in self._recorded:
            if (loss.replica, loss.resource) == (replica, resource) and loss.time <= time:
                yield loss

    def overflow(self, replica: str, resource: str, after: int, time: float) -> Loss | None:
        """The loss of the changes above a revision, if too many had come by a time."""
        began = self._overflows.began(replica, resource, after, time)
        if began is None:
            return None
        return Loss(replica=replica, resource=resource, revision=after + 1, time=began)

    def _judge(self, load: Load) -> None:
        last = self._last.get((load.replica, load.resource))
        restarts = self._starts("muxd", load.replica, last, load.time)
        if last and not restarts and load.exact and load.revision < last.revision:
            return  # A backfill, which gives up nothing.
        # A process may be killed between resetting its clients and showing its new state. So a
        # restart is a loss beside whatever else happened since the last load.
        groups = [[_Cause(time)] for time in restarts]
        if last and load.resource == VIEW:
            workers = self._starts("worker", load.replica, last, load.time)
            groups += [[_Cause(time, ("rebuilt",))] for time in workers]
            groups.append(self._reasons_to_rebuild(load, last, restarted=bool(groups)))
        elif last:
            groups.append(list(self._reasons_to_relist(load, last)))
        self._last[load.replica, load.resource] = load
        if not load.exact and load.resource != VIEW:
            self._waits.renew(load.replica)

        until = self._evidence.round_at(load.time).ended
        if not any(groups):
            self._repeat(load, until)
        for causes in filter(None, groups):
            loss = Loss(
                replica=load.replica,
                resource=load.resource,
                revision=load.revision,
                time=min(causes).time,
                reasons=frozenset(reason for cause in causes for reason in cause.reasons),
                until=until,
                exact=load.exact,
            )
            self._reloads.append(loss)

    def _repeat(self, load: Load, until: float) -> None:
        """The last state may have been relayed and never read. It is still the same one loss."""
        for index, loss in reversed(list(enumerate(self._reloads))):
            same = (loss.replica, loss.resource, loss.until) == (load.replica, load.resource, until)
            if same and not loss.late:
                self._reloads[index] = replace(loss, revision=load.revision)
                return

    def _starts(self, process: str, replica: str, last: Load | None, time: float) -> list[float]:
        return [
            start.time
            for start in self._evidence.starts
            if (start.process, start.replica) == (process, replica)
            if start.time <= time and (not last or last.time < start.time)
        ]

    def _reasons_to_relist(self, load: Load, last: Load) -> Iterator[_Cause]:
        """Only what happened since the last load counts, so no cause serves twice."""
        source = load.replica, load.resource
        refusals = [
            gone
            for gone in self._evidence.gone
            if (gone.replica, gone.resource) == source and last.time < gone.time <= load.time
        ]
        for gone in refusals:
            kinds = {fault.kind for fault in self._evidence.round_at(gone.time).faults}
            if gone.own_watch and kinds & _FORGETFUL:
                yield _Cause(gone.time, ("relisted",))
        # A snapshot calls for a list at exactly its revision, or if that is refused, a fresh one.
        if load.exact or any(not gone.own_watch for gone in refusals):
            builds = self._builds_due(load.replica, load.time)
            if (began := self._waits.spend(load, last, builds)) is not None:
                yield _Cause(began, ("relisted",))

    def _reasons_to_rebuild(self, load: Load, last: Load, *, restarted: bool) -> list[_Cause]:
        relists = self._relisted_inputs(load.replica, last, load.time)
        if overflows := self._overflowed_inputs(load.replica, last, load.time):
            causes = [_Cause(min(overflows), ("rebuilt",))]
        elif unspent := relists.keys() - self._rebuilt_for:
            if not restarted:
                self._rebuilt_for.add(min(unspent))
            causes = [_Cause(min(relists[i].time for i in unspent), ("rebuilt",))]
        else:
            return []
        # A view that may have been built without an overlooked object is withdrawn at once.
        late = (loss for loss in relists.values() if "late" in loss.reasons)
        return causes + [_Cause(loss.time, ("late",)) for loss in late]

    def _relisted_inputs(self, replica: str, last: Load, time: float) -> dict[int, Loss]:
        """Even from before the last build, since the wire does not show which states that used."""
        return {
            index: loss
            for index, loss in enumerate(self._reloads)
            if loss.replica == replica and loss.resource in VIEW_INPUTS and loss.reasons
            if loss.time <= time and (loss.until >= time or loss.time > last.time)
        }

    def _overflowed_inputs(self, replica: str, last: Load, time: float) -> list[float]:
        after = last.revision // ORDINALS
        times = (self._overflows.began(replica, input, after, time) for input in VIEW_INPUTS)
        return [began for began in times if began is not None]

    def _builds_due(self, replica: str, time: float) -> list[float]:
        """Since when a replica's view may have been waiting for a snapshot of its inputs."""
        last = self._last.get((replica, VIEW))
        due = [t for who in ("muxd", "worker") for t in self._starts(who, replica, last, time)]
        if last:
            relists = self._relisted_inputs(replica, last, time)
            due += [relists[i].time for i in relists.keys() - self._rebuilt_for]
            due += self._overflowed_inputs(replica, last, time)
        return due


def _late(evidence: Evidence, overlooked: Sequence[Overlooked]) -> Iterator[Loss]:
    """One for each object and replica, however many lists overlooked it."""
    first: dict[tuple[str, str], Overlooked] = {}
    for life in sorted(overlooked, key=lambda life: life.listing.time):
        first.setdefault((life.listing.replica, life.uid), life)
    for life in first.values():
        yield Loss(
            replica=life.listing.replica,
            resource=life.listing.resource,
            revision=life.deleted,
            time=life.listing.time,
            reasons=frozenset({"late"}),
            until=evidence.round_at(life.listing.time).ended,
            late=life,
        )


def _forgotten(evidence: Evidence) -> Iterator[Loss]:
    """muxd cannot confirm a resuming client's place at a revision that the cluster has lost."""
    first: dict[tuple[str, str, int], float] = {}
    for gone in sorted(evidence.gone, key=attrgetter("time")):
        if gone.own_watch:
            continue  # The relist that follows is the loss.
        first.setdefault((gone.replica, gone.resource, gone.revision + 1), gone.time)
        if gone.resource in VIEW_INPUTS:
            first.setdefault((gone.replica, VIEW, (gone.revision + 1) * ORDINALS), gone.time)
    for (replica, resource, revision), time in first.items():
        yield Loss(replica=replica, resource=resource, revision=revision, time=time)
