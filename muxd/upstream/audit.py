"""Notices that the cluster's history is no longer the one that a source has followed.

After etcd is restored, a watch from the old position is either silent or carries on in the new
history, and neither looks wrong. So a source is audited after each broken watch, and when lists
keep differing from it: the cluster must have reached its position, and have the same state there.
"""

import asyncio
from collections.abc import Callable

from muxd.api.events import Reason
from muxd.api.upstream import UpstreamError
from muxd.core.source import Source
from muxd.kube.collection import Collection
from muxd.upstream.pacing import Backoff, Budget

# The rest after an audit, so that a flapping watch does not keep the API server listing.
_PAUSE_SECONDS = 5.0
_PAUSE_PER_OBJECT = 0.0005


class Auditor:
    def __init__(
        self,
        source: Source,
        collection: Callable[[], Collection],
        budget: Budget,
        on_mismatch: Callable[[Reason, str], None],
    ) -> None:
        self._source = source
        self._collection = collection
        self._budget = budget
        self._on_mismatch = on_mismatch
        self._due = asyncio.Event()
        self._position: tuple[int, int] | None = None  # The epoch and revision to audit.

    def request(self) -> None:
        self.mark()
        self.proceed()

    def mark(self) -> None:
        """Note the position, for an audit that waits for `proceed`."""
        source = self._source
        if self._position and self._position[0] == source.epoch:
            return
        # An aggregated API's lists and revisions need not be as strict as etcd's.
        if source.serving and source.exclusive:
            self._position = source.epoch, source.stream

    def proceed(self) -> None:
        if self._position:
            self._due.set()

    def observe(self, current: int, epoch: int, frontier: int) -> None:
        """Take a fresh read's revision, with the source's epoch and frontier from before it."""
        if self._source.exclusive and self._source.epoch == epoch and current < frontier:
            why = f"the cluster has gone back from revision {frontier} to {current}"
            self._on_mismatch(Reason.RESTORED, why)

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            await self._due.wait()
            await self._budget.spend()
            position, self._position = self._position, None
            self._due.clear()
            assert position
            try:
                await self._audit(*position)
            except UpstreamError as error:
                if position[0] == self._source.epoch:
                    self._position = position  # It is older than any marked since.
                self.proceed()
                await backoff.wait(error.retry_after)
            else:
                backoff.reset()
                await asyncio.sleep(_PAUSE_SECONDS + len(self._source.store) * _PAUSE_PER_OBJECT)

    async def _audit(self, epoch: int, position: int) -> None:
        source = self._source
        if source.epoch == epoch:
            frontier = source.frontier
            self.observe(await self._collection().revision(), epoch, frontier)
        # If the old position is compacted, a later one still shows most of what went wrong.
        for revision in dict.fromkeys((position, source.stream)):
            if source.epoch != epoch:
                return
            try:
                listed, _ = await self._collection().identities(exactly=revision)
            except UpstreamError as error:
                if error.status not in (400, 410, 422):
                    raise
                continue
            if source.epoch == epoch and revision >= source.log.start:
                if listed != source.identities(revision):
                    # A restore and a lost event look the same from here.
                    self._on_mismatch(Reason.DIVERGED, f"the state at revision {revision} differs")
                return
