"""Keeps the sources named in the configuration running, and says when they have synced."""

import asyncio
import logging

from muxd.api.errors import HubError, Invalid, NotFound, Unavailable
from muxd.config import ConfigError
from muxd.hub.asking import asking_upstream
from muxd.hub.runner import Runner
from muxd.hub.sources import Sources
from muxd.hub.targets import Targets
from muxd.upstream.pacing import Backoff

log = logging.getLogger(__name__)


class Configured:
    """It is a user of each of them, which is what keeps them from lingering out."""

    def __init__(self, sources: Sources, targets: Targets) -> None:
        self._targets = targets
        self._sources = sources
        self._runners: list[Runner] = []
        self._lost = asyncio.Event()
        self._unresolved = "the configured sources are not resolved yet"
        # Never cleared: an upstream outage must not take every replica out of service.
        self.ready = asyncio.Event()

    async def start(self) -> None:
        """A misspelled source is an error if upstream is there to say so. An outage is not."""
        try:
            await self._acquire()
        except (Invalid, NotFound) as error:
            raise ConfigError(f"sources: {error}") from None
        except Unavailable:
            pass

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            if not self._unresolved:
                await self._lost.wait()
            await backoff.wait()
            try:
                await self._acquire()
            except HubError as error:
                if (why := f"cannot start the configured sources: {error}") != self._unresolved:
                    log.error("%s", why)
                    self._unresolved = why

    def require_resolved(self) -> None:
        """Until they are, nothing is known about which requests are allowed."""
        if self._unresolved:
            raise Unavailable(self._unresolved)

    def wake(self) -> None:
        pass

    def review(self) -> None:
        if all(runner.source.serving for runner in self._runners):
            self.ready.set()

    def fail(self, error: HubError) -> None:
        self._lost.set()

    async def _acquire(self) -> None:
        self._lost.clear()
        async with asking_upstream():
            await self._targets.configure()
        self._unresolved = ""
        self._runners = [self._sources.start(target) for target in self._sources.configured]
        for runner in self._runners:
            runner.acquire(self)
        self.review()
