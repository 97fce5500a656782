"""A RESET is always safe, so a muxd that sent nothing else would pass. Each needs a cause."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tests.robustness.blind_spot import Overlooked
from tests.robustness.evidence import (
    REPLICAS,
    RESOURCES,
    VIEW,
    VIEW_INPUTS,
    Fault,
    History,
    Round,
)

_EVERYTHING = (*RESOURCES, VIEW)
# When a source begins anew, its subscribers are told why, and those who come later find it gone.
_LOST = ("expired", "rebuilt")
# A snapshot that waits this long for a source has it relisted.
_RELIST_AFTER = 10


@dataclass(frozen=True)
class _Cause:
    reasons: Collection[str]
    replicas: Collection[str] = REPLICAS
    sources: Collection[str] = _EVERYTHING


def _cause_of(fault: Fault) -> _Cause | None:
    match fault.kind:
        case "start" | "kill-apiserver" | "kill-etcd" | "compact":
            return _Cause(("relisted", *_LOST))
        case "kill-muxd":
            return _Cause(("relisted", *_LOST), [fault.replica])
        case "kill-worker":
            return _Cause(_LOST, [fault.replica], [VIEW])
        case "stop-readers":  # It floods muxd's history.
            return _Cause(_LOST)
    return None  # Subscribers must notice nothing.


def _causes(round: Round, overlooked: Sequence[Overlooked]) -> list[_Cause]:
    causes = [cause for fault in round.faults if (cause := _cause_of(fault))]
    causes += [
        _Cause(("late", *_LOST), [listing.replica], [listing.resource])
        for listing in {life.listing for life in overlooked}
        if round.began < listing.time <= round.ended
    ]
    if causes and round.ended - round.began > _RELIST_AFTER:
        causes.append(_Cause(("relisted", *_LOST)))
    return causes


def unexplained(
    history: History, rounds: Sequence[Round], overlooked: Sequence[Overlooked]
) -> Iterator[int]:
    """The index of each RESET that its own round does not account for."""
    subscription = history.subscription
    resets = [
        (index, delivery)
        for index, delivery in enumerate(history.deliveries)
        if delivery.type == "RESET" and delivery.reason != "snapshot"
    ]
    for round in rounds:
        causes = _causes(round, overlooked)
        for name, resources in subscription.sequences.items():
            sources = {*resources, *(VIEW_INPUTS if subscription.is_view else ())}
            # A cause can take each source's history away once on each replica.
            allowance = [
                cause.reasons
                for cause in causes
                for _ in sources.intersection(cause.sources)
                for _ in set(subscription.replicas).intersection(cause.replicas)
            ]
            # Spend the narrowest first: a wider one may be needed for another reason.
            allowance.sort(key=len)
            for index, reset in resets:
                if round.began < reset.time <= round.ended:
                    if subscription.sequence_of(reset.resource) != name:
                        continue
                    # A 410 gives no reason.
                    fitting = [r for r in allowance if not reset.reason or reset.reason in r]
                    if fitting:
                        allowance.remove(fitting[0])
                    else:
                        yield index
