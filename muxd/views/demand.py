"""Turns what a view's readers wait for into what its inputs must prove."""

import asyncio
import contextlib

from muxd.api.upstream import UpstreamError
from muxd.core.need import Need, Want
from muxd.core.source import Source
from muxd.hub import Subscription
from muxd.hub.domains import Domains
from muxd.hub.runner import Runner
from muxd.hub.waiter import Waiter
from muxd.upstream.pacing import Backoff
from muxd.views.revisions import input_revision


class Demand(Waiter):
    def __init__(self, view: Runner, subscription: Subscription, domains: Domains) -> None:
        super().__init__(subscription.runners.values(), domains)
        self._view = view
        self._subscription = subscription

    def not_reached(self, source: Source, current: int) -> None:
        """Nothing is asked of the inputs until the cluster is known to have reached it."""

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            self._ready.clear()
            try:
                waiting = await self._attend()
            except UpstreamError as error:
                await backoff.wait(error.retry_after)
                continue
            backoff.reset()
            # An owed bookmark is forgiven after a while, so one that is still needed is owed again.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(10 if waiting else None):
                    await self._ready.wait()

    async def _attend(self) -> bool:
        view, source = self._view, self._view.source
        # The inputs' certainty is the view's, but only they are told when it changes.
        for waiter in [w for w in view.waiting if any(need.met for need in w.needs_of(source))]:
            waiter.wake()
        unmet = [
            (w, n) for w in view.waiting for n in w.needs_of(source) if n.revision and not n.met
        ]
        if any(need.revision > source.head for _, need in unmet):
            current = await view.current_revision()
            for waiter in {waiter for waiter, need in unmet if need.revision > current}:
                if waiter in view.waiting:
                    waiter.not_reached(source, current)
            self.wake()
            return True

        needs = []
        for _, need in unmet:
            at = input_revision(need.revision)
            if need.want is not Want.CERTAIN:
                self._advance_to(at)
            elif any(not s.is_certain(at) and at <= s.compacted for s in self.runners):
                # The view moves on first, or the client would start again from the same place.
                self._advance_to(input_revision(await view.current_revision()))
                source.compacted = max(source.compacted, need.revision)
                view.advanced()
            else:
                needs += [Need(s, Want.CERTAIN, at, blocking=False) for s in self.runners]
        self._wait_for([need for need in dict.fromkeys(needs) if not need.met])
        return bool(unmet)

    def _advance_to(self, revision: int) -> None:
        self._subscription.owe_bookmark(next(iter(self.runners)), revision)
