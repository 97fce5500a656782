"""A RESET is always safe, so a muxd that sent nothing else would pass. Each needs a cause."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import (
    REPLICAS,
    RESOURCES,
    VIEW,
    VIEW_INPUTS,
    Evidence,
    Fault,
    History,
    Proofs,
    Round,
    Subscription,
)

_EVERYTHING = (*RESOURCES, VIEW)
# When a source begins anew, its subscribers are told why, and those who come later find it gone.
_LOST = ("expired", "rebuilt")
_RELISTED = ("relisted", *_LOST)
_RELIST_AFTER = 10


@dataclass(frozen=True)
class _Cause:
    reasons: Collection[str]
    replicas: Collection[str] = REPLICAS
    sources: Collection[str] = _EVERYTHING


def _cause_of(fault: Fault) -> _Cause | None:
    match fault.kind:
        case "start" | "kill-apiserver" | "kill-etcd" | "compact":
            return _Cause(_RELISTED)
        case "kill-muxd":
            return _Cause(_LOST, [fault.replica])
        case "kill-worker":
            return _Cause(_LOST, [fault.replica], [VIEW])
        case "stop-readers":  # It floods muxd's history.
            return _Cause(_LOST)
    return None  # Subscribers must notice nothing.


def _causes(round: Round, proofs: Proofs, overlooked: Sequence[Overlooked]) -> list[_Cause]:
    causes = [cause for fault in round.faults if (cause := _cause_of(fault))]
    causes += [
        _Cause(("late", *_LOST), [listing.replica], [listing.resource])
        for listing in {life.listing for life in overlooked}
        if round.began < listing.time <= round.ended
    ]
    # A reset calls for a snapshot, and a source that cannot prove enough for one is relisted:
    # after a wait, or at once if it has neither lists nor bookmarks to try.
    if causes and round.ended - round.began > _RELIST_AFTER:
        causes.append(_Cause(_RELISTED))
    elif causes and proofs == "stream":
        causes.append(_Cause(_RELISTED, sources=["events"]))
    return causes


def _allowance(
    causes: Sequence[_Cause], subscription: Subscription, resources: Collection[str]
) -> list[Collection[str]]:
    """For each reset that a sequence may have, the reasons that it may give."""
    sources = {*resources, *(VIEW_INPUTS if subscription.is_view else ())}
    allowance = []
    for cause in causes:
        replicas = set(subscription.replicas).intersection(cause.replicas)
        histories = len(sources.intersection(cause.sources)) * len(replicas)
        # A client can meet one loss twice, by taking its snapshot from a replica that is behind.
        allowance += [cause.reasons] * 2 * histories
    return sorted(allowance, key=len)  # The narrowest is spent first.


def unexplained(
    history: History, evidence: Evidence, overlooked: Sequence[Overlooked]
) -> Iterator[int]:
    """The index of each RESET that its own round does not account for."""
    subscription = history.subscription
    resets = [
        (index, delivery)
        for index, delivery in enumerate(history.deliveries)
        if delivery.type == "RESET" and delivery.reason != "snapshot"  # Sequence judges those.
    ]
    for round in evidence.rounds:
        causes = _causes(round, evidence.proofs, overlooked)
        allowances = {
            name: _allowance(causes, subscription, resources)
            for name, resources in subscription.sequences.items()
        }
        for index, reset in resets:
            if round.began < reset.time <= round.ended:
                left = allowances.get(subscription.sequence_of(reset.resource), [])
                # A 410 gives no reason.
                if fitting := [r for r in left if not reset.reason or reset.reason in r]:
                    left.remove(fitting[0])
                else:
                    yield index
