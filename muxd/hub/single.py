"""One resource through one filter, read and watched by plain revisions as Kubernetes does."""

import asyncio
import contextlib
from collections.abc import Callable

from muxd.api.errors import Unavailable
from muxd.api.record import Record
from muxd.api.request import AtLeast, Consistency
from muxd.api.resource import Traits
from muxd.core.cursor import Place
from muxd.core.feed import Feed
from muxd.core.reader import Reader
from muxd.hub.read import Read
from muxd.hub.subscription import Subscription

# As long as kube-apiserver waits for its own cache.
BARRIER_SECONDS = 3.0
_NEWEST_SECONDS = 0.2


class Single:
    def __init__(
        self, read: Read, subscribe: Callable[[Callable[[Feed], Reader]], Subscription]
    ) -> None:
        self._read = read
        self._subscribe = subscribe
        (self.lane,) = read.feed.lanes
        self._runner = read.runners[self.lane.source]

    @property
    def traits(self) -> Traits:
        return self._runner.traits

    @property
    def trouble(self) -> str:
        """Why what it holds may be old, if it may."""
        return self._runner.health.last_error if self._runner.health.failing else ""

    async def serving(self, seconds: float | None = None) -> None:
        """Wait for the source's first list. One without ordered revisions is refused."""
        try:
            async with asyncio.timeout(seconds):
                await self._read.serving()
        except TimeoutError:
            raise Unavailable(f"{self.lane.source.name}: its list has not finished") from None
        self._read.require_revisions()

    async def revision(self, consistency: Consistency) -> int:
        """A revision at which the lane can be read as asked, until the caller next awaits."""
        source = self.lane.source
        if isinstance(consistency, AtLeast) and source.log.newest > source.frontier:
            # The newest change of a shared revision is readable only once that is proved whole.
            with contextlib.suppress(Unavailable):
                if not self.trouble:
                    await self._read.prove([source.log.newest], _NEWEST_SECONDS)
        (place,) = await self._read.places(consistency, BARRIER_SECONDS)
        self._read.require_revisions()
        return place.revision

    async def page(self, revision: int, after: str, limit: int) -> list[Record]:
        """The first objects after a key, as of what `revision` gave. That stays readable."""
        found: list[Record] = []
        async with contextlib.aclosing(self._read.search((Place(revision),), 0, after)) as records:
            async for record in records:
                found.append(record)
                if len(found) == limit:
                    break
        return found

    def subscribe(self, after: int) -> Subscription:
        """The changes above a revision. The caller must close it."""
        return self._subscribe(lambda feed: Reader(feed, (Place(after),)))
