"""Which cluster the API server's address leads to. That changes when a cluster is rebuilt."""

import asyncio
from collections.abc import Callable

from muxd.api.upstream import UpstreamError
from muxd.kube.discovery import Discovery
from muxd.upstream.pacing import Backoff, FreshRead

# Between two checks, however many watches are reopened.
_PAUSE_SECONDS = 5.0


class Cluster:
    def __init__(self, discovery: Discovery, on_change: Callable[[bool], None]) -> None:
        """`on_change` is told whether `uid` has replaced another, or has only become readable."""
        self._discovery = discovery
        self._on_change = on_change
        self._due = asyncio.Event()
        self._asked = False
        self._read = FreshRead(self._ask)
        self.uid = ""  # Empty where muxd may not read it.

    async def identify(self, *, idle: bool) -> None:
        """Read the UID, unless that has been done and a watch would have shown a change since."""
        if not self._asked:
            await self._read()
        elif idle and self.uid:
            try:
                await self._read()
            except UpstreamError:
                self._due.set()

    def doubt(self, *, broken: bool) -> None:
        """A watch has ended, and the next may reach another cluster."""
        if self.uid or broken:
            self._due.set()

    async def run(self) -> None:
        backoff = Backoff()
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._read()
            except UpstreamError as error:
                self._due.set()
                await backoff.wait(error.retry_after)
            else:
                backoff.reset()
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _ask(self) -> None:
        uid = await self._discovery.cluster_id()
        self._asked = True
        if uid and uid != self.uid:
            replaced, self.uid = bool(self.uid), uid
            self._on_change(replaced)
