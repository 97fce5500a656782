"""Gives subscribers who ask for the same thing one feed, and wakes them when it changes."""

import asyncio
import time
from collections.abc import Callable, Iterator

from muxd.core.feed import Feed

Wake = Callable[[], None]

# A round gives way to other work this often.
_SLICE_SECONDS = 0.002
# A write costs much the same for one event as for several. So a crowd rests between rounds, and
# what arrives meanwhile goes out together. Rounds take at most this share of the time, unless that
# would put their starts more than a period apart.
_CROWD = 32
_SHARE = 1 / 4
_PERIOD_SECONDS = 0.1
# Subscribers who are not in step with the rest are seldom at more places than this.
_STEPS = 8


class _Shared:
    """Wakes a feed's subscribers in rounds. All in one round are given the same batch."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.subscribers: dict[Wake, None] = {}
        self._loop = asyncio.get_running_loop()
        self._due = False
        self._busy = False

    def notify(self) -> None:
        self._due = True
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._begin)  # After the rest of this read from upstream.

    def _begin(self) -> None:
        self._busy, self._due = self._due, False
        if self._busy:
            self.feed.changed()
            self._continue(iter(list(self.subscribers)), time.monotonic())

    def _continue(self, rest: Iterator[Wake], began: float) -> None:
        clock, subscribers = time.monotonic, self.subscribers
        deadline, more = clock() + _SLICE_SECONDS, True
        try:
            for wake in rest:
                if wake in subscribers:
                    wake()
                if clock() > deadline:
                    return
            more = False
        finally:  # One subscriber's error must not leave the others asleep.
            if more:
                self._loop.call_soon(self._continue, rest, began)
            elif len(subscribers) > _CROWD:
                self._loop.call_soon(self._rest, began)  # By then the writes have been made.
            elif self._due:
                self._loop.call_soon(self._begin)
            else:
                self._busy = False

    def _rest(self, began: float) -> None:
        took = time.monotonic() - began
        self._loop.call_later(max(0, min(took / _SHARE, _PERIOD_SECONDS) - took), self._begin)


class Feeds:
    def __init__(self) -> None:
        self._shared: dict[tuple[object, ...], _Shared] = {}

    def join(self, feed: Feed, wake: Wake) -> Feed:
        """The feed, or its twin if that is in use already."""
        key = _key(feed)
        if key not in self._shared:
            shared = self._shared[key] = _Shared(feed)
            for lane in feed.lanes:
                lane.attach(shared.notify)
        shared = self._shared[key]
        shared.subscribers[wake] = None
        shared.feed.memory = min(len(shared.subscribers), _STEPS)
        return shared.feed

    def rebind(self, cluster: str) -> None:
        for shared in self._shared.values():
            shared.feed.rebind(cluster)

    def leave(self, feed: Feed, wake: Wake) -> None:
        key = _key(feed)
        del self._shared[key].subscribers[wake]
        if not self._shared[key].subscribers:
            del self._shared[key]
            for lane in feed.lanes:
                lane.detach()


def _key(feed: Feed) -> tuple[object, ...]:
    return feed.ordered, *((lane.source, lane.filter) for lane in feed.lanes)
