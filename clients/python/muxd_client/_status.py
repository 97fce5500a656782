"""What `status` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from muxd_client._events import SourceState, decode_state
from muxd_client._query import Order
from muxd_client._wide import revision_of
from muxd_client.v1 import muxd_pb2 as pb


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceStatus:
    """One backing watch."""

    name: str  # Unique: the resource, followed by whatever narrows it.
    resource: str
    state: SourceState
    message: str  # Why it is in that state, unless it is live.
    frontier: int  # Its history is known to be complete through this revision.
    history_start: int  # The oldest revision that can be read or resumed from.
    objects: int
    object_bytes: int
    history_bytes: int
    subscribers: int
    last_error: str  # Even if it has recovered.
    proofs: Mapping[str, int]  # Proofs sought, by kind.
    late_events: int
    proof: str = ""  # While it is quiet: "ledger", "marker", "list", "bookmark" or "none".
    hold_seconds: float = 0  # About how long another source's change waits for that.
    advice: str = ""  # The one change that would most shorten the hold.
    troubles: tuple[str, ...] = ()  # Why a configured marker or ledger does not prove it.


@dataclass(frozen=True, slots=True, kw_only=True)
class LedgerStatus:
    """The watch of etcd's keys."""

    address: str  # Of etcd, or of the relay.
    through: int  # It has reported through this revision.
    trouble: str  # Empty while it works.


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreStatus:
    """The state directory."""

    directory: str
    bytes: int  # On disk.
    age_seconds: float | None  # Since it was last up to date with memory. None if it never was.
    failures: int  # Of opening and writing, since the start.
    trouble: str  # Empty while it can be written.
    found: str  # What was wrong with it at the start, if anything.


@dataclass(frozen=True, slots=True, kw_only=True)
class SubscriptionStatus:
    """One open watch."""

    id: int
    caller: str
    selections: tuple[str, ...]
    order: Order
    revision: int
    lag: int  # Changes that it has not passed yet, whether held or unread.
    held_by: tuple[str, ...]  # Names of the sources that it is waiting for.
    held_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ViewStatus:
    """One view. It is among the sources too, under the same name."""

    name: str
    code_version: str
    worker: str  # Empty while it has none.
    primaries: int
    lag: int  # Changes of its inputs that are not in it yet.
    absent_inputs: tuple[str, ...]
    failing: int  # Primaries that failed to build, or claim an object that another has.
    problems: Mapping[str, str]  # Of up to ten of them, by "namespace/name".


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """One replica."""

    version: str
    upstream: str
    sources: tuple[SourceStatus, ...]
    subscriptions: tuple[SubscriptionStatus, ...]
    resets: Mapping[str, int]  # RESET events sent, by reason.
    views: tuple[ViewStatus, ...] = ()
    ledger: LedgerStatus | None = None  # If one is configured.
    store: StoreStatus | None = None  # Likewise.


def decode_status(status: pb.StatusResponse) -> Status:
    return Status(
        version=status.version,
        upstream=status.upstream,
        sources=tuple(map(_source, status.sources)),
        subscriptions=tuple(map(_subscription, status.subscriptions)),
        resets=dict(sorted(status.resets.items())),
        views=tuple(map(_view, status.views)),
        ledger=_ledger(status.ledger) if status.HasField("ledger") else None,
        store=_store(status.store) if status.HasField("store") else None,
    )


def _store(store: pb.StoreStatus) -> StoreStatus:
    return StoreStatus(
        directory=store.directory,
        bytes=store.bytes,
        age_seconds=store.age_seconds if store.HasField("age_seconds") else None,
        failures=store.failures,
        trouble=store.trouble,
        found=store.found,
    )


def _ledger(ledger: pb.LedgerStatus) -> LedgerStatus:
    return LedgerStatus(address=ledger.address, through=ledger.through, trouble=ledger.trouble)


def _view(view: pb.ViewStatus) -> ViewStatus:
    return ViewStatus(
        name=view.name,
        code_version=view.code_version,
        worker=view.worker,
        primaries=view.primaries,
        lag=view.lag,
        absent_inputs=tuple(view.absent_inputs),
        failing=view.failing,
        problems={problem.primary: problem.message for problem in view.problems},
    )


def _source(source: pb.SourceStatus) -> SourceStatus:
    return SourceStatus(
        name=source.name,
        resource=source.resource,
        state=decode_state(source.state),
        message=source.message,
        frontier=source.frontier or int(source.wide_frontier or 0),
        history_start=source.history_start or int(source.wide_history_start or 0),
        objects=source.objects,
        object_bytes=source.object_bytes,
        history_bytes=source.history_bytes,
        subscribers=source.subscribers,
        last_error=source.last_error,
        proofs=dict(sorted(source.proofs.items())),
        late_events=source.late_events,
        proof=source.proof,
        hold_seconds=source.hold_seconds,
        advice=source.advice,
        troubles=tuple(source.troubles),
    )


def _subscription(subscription: pb.SubscriptionStatus) -> SubscriptionStatus:
    return SubscriptionStatus(
        id=subscription.id,
        caller=subscription.caller,
        selections=tuple(subscription.selections),
        order=Order.SOURCE if subscription.order == pb.ORDER_SOURCE else Order.REVISION,
        revision=revision_of(subscription),
        lag=subscription.lag,
        held_by=tuple(subscription.held_by),
        held_seconds=subscription.held_seconds,
    )
