"""Callers' turns at bulk work, and how much of it each may have queued."""

from collections import Counter
from collections.abc import Hashable, Iterable

from muxd.aio.slices import Dispatcher, Share
from muxd.api.errors import Busy
from muxd.api.request import Caller
from muxd.core.lane import Lane

# A read of less is over in a turn or two, as when each node lists its own Pods.
_LARGE_OBJECTS, _LARGE_BYTES = 1024, 4 << 20


class Turns:
    def __init__(self, dispatcher: Dispatcher, most: int) -> None:
        self._dispatcher, self._most = dispatcher, most
        self.queued: Counter[Hashable] = Counter()  # Large reads, by caller.

    def share(self, caller: Caller) -> Share:
        return self._dispatcher.share(caller.key, caller.description)

    def queue(self, share: Share, lanes: Iterable[Lane], limit: int = 0) -> "Queued":
        """Count a read of these lanes, or of their first objects, until the result is closed."""
        objects = size = 0
        for lane in lanes:
            count, of_all = lane.extent
            read = min(count, limit) if limit > 0 and not lane.is_selective else count
            objects, size = objects + read, size + of_all * read // (count or 1)
        if objects <= _LARGE_OBJECTS and size <= _LARGE_BYTES:
            return Queued(None, share.key)
        if self.queued[share.key] >= self._most:
            raise Busy(f"the caller has {self._most} large reads under way (maxQueuedPerCaller)")
        self.queued[share.key] += 1
        return Queued(self.queued, share.key)


class Queued:
    def __init__(self, counts: Counter[Hashable] | None, key: Hashable) -> None:
        self._counts, self._key = counts, key

    def close(self) -> None:
        if (counts := self._counts) is not None:
            self._counts = None
            counts[self._key] -= 1
            if not counts[self._key]:
                del counts[self._key]
