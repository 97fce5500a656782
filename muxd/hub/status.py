"""A description of a running hub, for people."""

from collections.abc import Iterable
from dataclasses import dataclass

from muxd.api.events import State
from muxd.api.request import Order
from muxd.hub.runner import Runner
from muxd.hub.subscription import Registry, Subscription


@dataclass(frozen=True, slots=True, kw_only=True)
class SourceStatus:
    name: str
    resource: str
    state: State
    message: str
    frontier: int
    history_start: int
    objects: int
    object_bytes: int
    history_bytes: int
    subscribers: int
    last_error: str
    proofs: dict[str, int]
    late_events: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SubscriptionStatus:
    id: int
    caller: str
    selections: list[str]
    order: Order
    revision: int
    lag: int
    held_by: list[str]
    held_seconds: float


@dataclass(frozen=True, slots=True)
class Status:
    upstream: str
    sources: list[SourceStatus]
    subscriptions: list[SubscriptionStatus]
    resets: dict[str, int]


def describe(upstream: str, runners: Iterable[Runner], registry: Registry) -> Status:
    names = _names(list(runners))
    sources = [_source(r, name, registry.config.stall_after) for r, name in names.items()]
    return Status(
        upstream,
        sorted(sources, key=lambda source: source.name),
        [_subscription(subscription, names) for subscription in registry.open.values()],
        {str(reason): count for reason, count in registry.resets.items()},
    )


def _names(runners: list[Runner]) -> dict[Runner, str]:
    """Source names, with the version added only where two would otherwise be the same."""
    plain = [runner.source.name for runner in runners]
    return {
        runner: name
        if plain.count(name) == 1
        else f"{name} ({runner.resource.version or 'awaited'})"
        for runner, name in zip(runners, plain, strict=True)
    }


def state_of(runner: Runner, stall_after: float) -> tuple[State, str]:
    """A source's state as an operator should see it, and why it is in that state."""
    source, health = runner.source, runner.health
    waiting = (user for user in runner.waiting if isinstance(user, Subscription))
    stalled = next((s for s in waiting if s.blocked_for(source) >= stall_after), None)
    if stalled and source.serving:
        return State.STALLED, stalled.cause(source)
    # A watch that is being reopened is no news.
    passing = health.state is State.STALE and source.serving and health.failing_for < stall_after
    if health.failing and not passing:
        return health.state, health.last_error
    if source.polled and source.serving:
        return State.POLLING, runner.polled_because
    return State.LIVE if passing else health.state, ""


def _source(runner: Runner, name: str, stall_after: float) -> SourceStatus:
    source, health = runner.source, runner.health
    state, message = state_of(runner, stall_after)
    return SourceStatus(
        name=name,
        resource=runner.resource.name,
        state=state,
        message=message,
        frontier=0 if source.polled else source.frontier,
        history_start=0 if source.polled else source.log.start,
        objects=len(source.store),
        object_bytes=source.store.bytes,
        history_bytes=source.log.bytes,
        subscribers=sum(isinstance(user, Subscription) for user in runner.users),
        last_error=health.last_error,
        proofs=dict(runner.proofs),
        late_events=runner.late_events,
    )


def _subscription(subscription: Subscription, names: dict[Runner, str]) -> SubscriptionStatus:
    feed, places = subscription.reader.feed, subscription.reader.places
    holders = subscription.holders()
    comparable = len(feed.merges) == 1 and not (places[0].pending or feed.lanes[0].source.polled)
    return SubscriptionStatus(
        id=subscription.id,
        caller=subscription.caller,
        selections=[str(lane.filter) for lane in feed.lanes],
        order=Order.REVISION if feed.ordered else Order.SOURCE,
        revision=max(place.revision for place in places) if comparable else 0,
        lag=subscription.lag,
        held_by=[names.get(subscription.runners[source], source.name) for source in holders],
        held_seconds=max(holders.values(), default=0),
    )
