"""Gives subscribers who ask for the same thing one feed, and wakes them when it changes."""

import asyncio
from collections.abc import Callable

from muxd.core.feed import Feed

Wake = Callable[[], None]


class _Shared:
    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.subscribers: set[Wake] = set()
        self._loop = asyncio.get_running_loop()
        self._waking = False

    def notify(self) -> None:
        self.feed.changed()
        # Once for all the events of one read from upstream, so that they go out as one batch.
        if not self._waking:
            self._waking = True
            self._loop.call_soon(self._wake)

    def _wake(self) -> None:
        self._waking = False
        for wake in list(self.subscribers):
            wake()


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
        self._shared[key].subscribers.add(wake)
        return self._shared[key].feed

    def leave(self, feed: Feed, wake: Wake) -> None:
        key = _key(feed)
        self._shared[key].subscribers.remove(wake)
        if not self._shared[key].subscribers:
            del self._shared[key]
            for lane in feed.lanes:
                lane.detach()


def _key(feed: Feed) -> tuple[object, ...]:
    return feed.tokens, *((lane.source, lane.filter) for lane in feed.lanes)
