"""Where replicas lost history, going by the wire. A relist or a rebuild needs a cause to count."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import (
    ORDINALS,
    STORED,
    VIEW,
    VIEW_INPUTS,
    Evidence,
    Gone,
    Load,
    Opened,
    Subscription,
)
from tests.robustness.gaps import Gap, gaps
from tests.robustness.overflow import Overflows
from tests.robustness.restarts import restarts
from tests.robustness.waits import Waits

# After any other fault the API server can still continue a watch, so a 410 is muxd's own doing.
_FORGETFUL = {"start", "compact", "compact-ledger", "kill-apiserver", "kill-etcd", "gap"}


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
    gap: Gap | None = None  # If set, only those whom it concerns have lost anything.


class _Cause(NamedTuple):
    time: float
    reasons: tuple[str, ...] = ()


class Losses:
    def __init__(self, evidence: Evidence, overlooked: Sequence[Overlooked]) -> None:
        self._evidence = evidence
        self._overlooked = overlooked
        self._gaps = gaps(evidence)
        self._restarts = list(restarts(evidence))
        self._overflows = Overflows(evidence)
        self._waits = Waits(evidence)
        self._last: dict[tuple[str, str], Load] = {}
        self._reloads = list(_late(evidence, overlooked))  # A view is rebuilt for those too.
        self._rebuilt_for: set[int] = set()  # Relists, by their place among the reloads.
        for load in sorted(evidence.loads, key=attrgetter("time")):
            if load.time <= evidence.ended:  # Or it is for the next round to judge.
                self._judge(load)
        self._recorded = [*self._reloads, *_forgotten(evidence), *_refuted(evidence, self._gaps)]

    def concerns(self, loss: Loss, subscription: Subscription) -> bool:
        ledger = self._evidence.mode == "ledger"
        return not loss.gap or loss.gap.concerns(subscription, ledger=ledger)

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
        if gap := next((gap for gap in self._gaps if gap.load == load), None):
            self._bridge(gap)
            return
        last = self._last.get((load.replica, load.resource))
        restarts = self._starts("muxd", load.replica, last, load.time)
        if last and load.replica == STORED and load.resource in self._evidence.stored:
            restarts = [r.start.time for r in self._restarts if r.first == load]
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

    def _bridge(self, gap: Gap) -> None:
        load = gap.load
        loss = Loss(
            replica=load.replica,
            resource=load.resource,
            revision=load.revision,
            time=load.time,
            reasons=frozenset({"relisted"}),
            until=self._evidence.round_at(load.time).ended,
            gap=gap,
        )
        everything = Subscription("python", (load.resource,))
        if self._is_the_clusters_doing(gap.refusal) and self.concerns(loss, everything):
            self._reloads.append(loss)
            self._waits.renew(load.replica)

    def _is_the_clusters_doing(self, gone: Gone) -> bool:
        """A store may take a replica back to before an earlier round's end."""
        watch = gone.replica, gone.resource, gone.revision
        restored = any(
            isinstance(first, Opened) and (first.replica, first.resource, first.revision) == watch
            for _, _, first in self._restarts
        )
        now = self._evidence.round_at(gone.time)
        return any(
            round is now or (restored and gone.revision < round.marks[gone.resource])
            for round in self._evidence.rounds
            if round.kinds & _FORGETFUL and round.began <= now.began
        )

    def _calls_for_a_relist(self, gone: Gone, refusals: Sequence[Gone], time: float) -> bool:
        """Given all the source's refusals between its last load and a time."""
        source = gone.replica, gone.resource
        crossed = [g.load for g in self._gaps if g.crossed]
        crossed = [load for load in crossed if (load.replica, load.resource) == source]
        if any(gone.time < load.time <= time for load in crossed):
            return False
        if self._evidence.mode != "all" or gone.oldest <= gone.revision:
            return True
        round = self._evidence.round_at(gone.time)
        return (
            any(not other.own_watch and other.revision == gone.oldest for other in refusals)
            # It does not chase a history that has moved on again.
            or any(load.revision == gone.revision for load in crossed)
            # Lists may have taken subscribers into the gap, past an object that they overlooked.
            or any(
                (life.listing.replica, life.listing.resource) == source
                and round.began < life.listing.time <= round.ended
                and life.deleted > gone.revision
                for life in self._overlooked
            )
        )

    def _repeat(self, load: Load, until: float) -> None:
        """The last state may have been relayed and never read. It is still the same one loss."""
        for index, loss in reversed(list(enumerate(self._reloads))):
            same = (loss.replica, loss.resource, loss.until) == (load.replica, load.resource, until)
            if same and not (loss.late or loss.gap):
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
            caused = gone.own_watch and self._is_the_clusters_doing(gone)
            if caused and self._calls_for_a_relist(gone, refusals, load.time):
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


def _refuted(evidence: Evidence, gaps: Sequence[Gap]) -> Iterator[Loss]:
    """A list at a resuming client's place, inside a gap, that shows what the replica never saw."""
    first: dict[tuple[str, str, int], float] = {}
    for gap, listing in product(gaps, sorted(evidence.listings, key=attrgetter("time"))):
        load, revision = gap.load, listing.revision
        ours = (listing.replica, listing.resource) == (load.replica, load.resource)
        inside = ours and listing.time > load.time and revision < load.revision
        if inside and any(listing.covers(change.key) for change in gap.differences(revision)):
            first.setdefault((load.replica, load.resource, revision + 1), listing.time)
            if load.resource in VIEW_INPUTS:
                first.setdefault((load.replica, VIEW, (revision + 1) * ORDINALS), listing.time)
    for (replica, resource, revision), time in first.items():
        yield Loss(replica=replica, resource=resource, revision=revision, time=time)
