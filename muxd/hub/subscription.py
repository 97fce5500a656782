"""One open watch: a reader, the proofs that it waits for, and what it is told meanwhile."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from prometheus_client import Histogram

from muxd.api.errors import Denied, Unordered
from muxd.api.events import EventType, Reason, State
from muxd.api.request import Order
from muxd.api.resource import Resource
from muxd.config import Config
from muxd.core.batch import Batch, Event, Notice
from muxd.core.feed import Feed
from muxd.core.need import Need, Want
from muxd.core.reader import Reader
from muxd.core.source import Source
from muxd.hub.domains import Domains
from muxd.hub.feeds import Feeds
from muxd.hub.runner import Runner
from muxd.hub.waiter import Waiter

# A bookmark that cannot be proved in this time is no longer worth requests to upstream.
_OWED_SECONDS = 30.0


def _hold_histogram() -> Histogram:
    meaning = "How long subscribers waited for a source to be proved complete."
    buckets = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
    return Histogram("muxd_hold_seconds", meaning, buckets=buckets, registry=None)


@dataclass
class Registry:
    """What all subscriptions share."""

    config: Config
    domains: Domains = field(default_factory=Domains)
    feeds: Feeds = field(default_factory=Feeds)
    open: dict[int, "Subscription"] = field(default_factory=dict)
    resets: Counter[Reason] = field(default_factory=Counter)
    holds: Histogram = field(default_factory=_hold_histogram)
    last_id: int = 0


class Subscription(Waiter):
    def __init__(
        self,
        registry: Registry,
        feed: Feed,
        runners: Iterable[Runner],
        start: Callable[[Feed], Reader],
        *,
        resources: list[Resource],
        order: Order,
        caller: str,
    ) -> None:
        super().__init__(runners, registry.domains)
        self.resources = resources
        self.order = order
        self.caller = caller
        # A transport may replace these before it first polls.
        self.on_wake: Callable[[], None] = self._ready.set
        self.bookmark_interval: float | None = registry.config.bookmark_interval
        self.reader = start(registry.feeds.join(feed, self.wake))
        self._registry = registry
        self._config = registry.config
        self._loop = asyncio.get_running_loop()
        self._told: dict[Source, tuple[State, str]] = {}
        self._served: tuple[Source, ...] = ()
        self._review_due = True
        self._bookmark_due = False
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self.id = registry.last_id = registry.last_id + 1
        registry.open[self.id] = self

    def close(self) -> None:
        if not self.closed:
            super().close()
            del self._registry.open[self.id]
            self._registry.feeds.leave(self.reader.feed, self.wake)
            for timer in self._timers.values():
                timer.cancel()
            # Both refer back to it, which would leave its feed's batches to the collector.
            self._timers.clear()
            self.on_wake = self._ready.set

    async def next(self) -> Batch:
        while True:
            self._ready.clear()
            if (batch := self.poll()) is None:
                await self._ready.wait()
            elif batch.events:
                return batch
            else:
                await asyncio.sleep(0)

    def poll(self) -> Batch | None:
        """The next batch, or None until the next `wake`. An empty one is only a pause."""
        self.raise_failure()
        if self._review_due and (statuses := self._review()):
            return Batch(statuses)
        batch = self.reader.read(afresh=self._bookmark_due)
        if (needs := self.reader.needs()) or self._needs:
            self._wait_for(needs)
            if self._blocked:
                self._schedule(self.review, self._config.stall_after)
        # A stall that it was told of may just have ended.
        if self._told and any(self._condition(source)[0] is State.LIVE for source in self._told):
            self.review()
        if batch is None and self._bookmark_due:
            self._bookmark_due = False
            batch = self.reader.bookmarks()
        if batch is None:
            if self.bookmark_interval:
                self._schedule(self._bookmark, self.bookmark_interval)
        elif batch.events and batch.events[0].type is EventType.RESET:
            resets = (e.reason for e in batch.events if isinstance(e, Notice) and e.reason)
            self._registry.resets.update(resets)
        return batch

    def wake(self) -> None:
        self.on_wake()

    def review(self) -> None:
        self._review_due = True
        self.wake()

    def not_reached(self, source: Source, current: int) -> None:
        self.reader.not_reached(source, current)
        self._wait_for(self.reader.needs())
        self.wake()

    def owe_bookmark(self, source: Source, revision: int) -> None:
        self.reader.owe_bookmark(source, revision)
        if timer := self._timers.pop(self._forgive, None):
            timer.cancel()
        self._schedule(self._forgive, _OWED_SECONDS)
        self.wake()

    @property
    def lag(self) -> int:
        """The changes in its sources that it has yet to pass, whether held or unread."""
        return sum(
            lane.source.log.count_after(place.revision)
            for lane, place in zip(self.reader.feed.lanes, self.reader.places, strict=True)
            if not place.pending and lane.newest > place.revision
        )

    def holders(self) -> dict[Source, float]:
        """The sources that it is waiting for, and for how long."""
        return {source: held for source in self._blocked if (held := self.blocked_for(source))}

    def _review(self) -> list[Event]:
        """A STATUS for each source whose condition differs from what the subscriber knows."""
        self._review_due = False
        self._require_fields(self.reader.feed.lanes)
        statuses: list[Event] = []
        for source, runner in self.runners.items():
            self._refuse_if_hopeless(source, runner)
            state, message = condition = self._condition(source)
            if condition != self._told.pop(source, (State.LIVE, "")):
                lane = next(lane for lane in self.reader.feed.lanes if lane.source is source)
                text = f"{source.name}: {message or 'recovered'}"
                statuses.append(Notice(type=EventType.STATUS, lane=lane, state=state, message=text))
            if state is not State.LIVE:
                self._told[source] = condition
            # Look again just when a young hold or failure becomes worth telling.
            if age := max(self.blocked_for(source), runner.health.failing_for):
                patience = self._config.stall_after
                if age < patience or source in self._blocked:
                    self._schedule(self.review, patience - age if age < patience else patience)
        return statuses

    def _refuse_if_hopeless(self, source: Source, runner: Runner) -> None:
        if source.polled and self.order is Order.REVISION:
            raise Unordered(source.name, "it has no ordered revisions")
        if source in self._served:
            return
        if source.serving:
            self._served += (source,)
        elif runner.health.state is State.FORBIDDEN:
            raise Denied(f"{source.name}: {runner.health.last_error}")

    def _condition(self, source: Source) -> tuple[State, str]:
        health, patience = self.runners[source].health, self._config.stall_after
        if health.state in (State.MISSING, State.FORBIDDEN):
            return health.state, health.last_error
        if self.blocked_for(source) >= patience:
            listing = not source.serving and not health.failing
            return State.SYNCING if listing else State.STALLED, self.cause(source)
        if health.failing_for >= patience:
            return State.STALE, health.last_error
        return State.LIVE, ""

    def _released(self, need: Need, seconds: float) -> None:
        if need.want is Want.FRONTIER:
            self._registry.holds.observe(seconds)

    def _bookmark(self) -> None:
        self._bookmark_due = True
        self.wake()

    def _forgive(self) -> None:
        self.reader.forgive_bookmarks()
        self._wait_for(self.reader.needs())

    def _schedule(self, callback: Callable[[], None], delay: float) -> None:
        """Call back after a delay, unless that is arranged already."""
        if callback not in self._timers:
            self._timers[callback] = self._loop.call_later(delay, self._fire, callback)

    def _fire(self, callback: Callable[[], None]) -> None:
        del self._timers[callback]
        callback()
