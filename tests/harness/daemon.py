"""A daemon in the test's own process, and subscribers that read in the background."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from muxd.config import Address, Config
from muxd.daemon import Daemon
from muxd_client import AsyncClient, AsyncWatch, Event, EventType, SourceStatus
from tests.harness.wait import until

CHANGES = (EventType.ADDED, EventType.MODIFIED, EventType.DELETED)


def daemon_for(kubeconfig: Path, **settings: Any) -> Daemon:
    """On free ports, quick to report a stall, but slow to take a busy machine for an outage."""
    any_port = Address(host="127.0.0.1")
    defaults = {"grpc_listen": any_port, "http_listen": any_port, "stall_after": 0.3}
    defaults |= {"unreachable_after": 20}
    return Daemon(Config(kubeconfig=kubeconfig, **defaults | settings))


class Subscriber:
    """Keeps every event of a watch, and the state that they add up to."""

    def __init__(self, watch: AsyncWatch) -> None:
        self.watch = watch
        self.events: list[Event] = []
        self.state: dict[tuple[str, str], Event] = {}  # By resource and name.
        self._task = asyncio.create_task(self._read())

    def of(self, *types: EventType) -> list[Event]:
        """Raises whatever ended the watch, so that a wait on it fails at once."""
        if self._task.done() and not self._task.cancelled():
            self._task.result()
        return [event for event in self.events if event.type in types]

    @property
    def changes(self) -> list[tuple[str, str, int]]:
        """The type, name and revision of each event outside a snapshot."""
        return [(e.type, e.name, e.revision) for e in self.of(*CHANGES) if e.cursor]

    @property
    def names(self) -> set[str]:
        return {name for _, name in self.state}

    @property
    def resets(self) -> list[str]:
        return [event.reason for event in self.of(EventType.RESET)]

    async def synced(self, times: int = 1) -> Self:
        await until(lambda: len(self.of(EventType.SYNCED)) >= times, 30, f"SYNCED number {times}")
        return self

    async def reached(self, revision: int) -> None:
        def arrived() -> bool:
            return any(e.cursor and e.revision >= revision for e in self.of(*EventType))

        await until(arrived, 30, f"revision {revision}")

    async def told(self, state: str, saying: str = "") -> Event:
        """Wait until the last STATUS is this one."""

        def last() -> Event | None:
            statuses = self.of(EventType.STATUS)[-1:]
            return next((e for e in statuses if e.state == state and saying in e.message), None)

        return await until(last, 30, f"STATUS {state} {saying}")

    async def close(self) -> str:
        """Hang up, and return the cursor."""
        await self.watch.close()
        await asyncio.gather(self._task, return_exceptions=True)
        return self.watch.cursor

    async def _read(self) -> None:
        async for event in self.watch:
            self.events.append(event)
            if event.type is EventType.RESET:
                stale = [key for key in self.state if event.resource in ("", key[0])]
                for key in stale:
                    del self.state[key]
            elif event.type is EventType.DELETED:
                self.state.pop((event.resource, event.name), None)
            elif event.type in CHANGES:
                self.state[event.resource, event.name] = event


class Muxd:
    """A running daemon with a client connected."""

    def __init__(self, daemon: Daemon, client: AsyncClient) -> None:
        self.daemon = daemon
        self.client = client
        self.subscribers: list[Subscriber] = []

    def subscribe(self, *selections: Any, **options: Any) -> Subscriber:
        self.subscribers.append(Subscriber(self.client.watch(*selections, **options)))
        return self.subscribers[-1]

    async def source(self, name: str) -> SourceStatus:
        return next(s for s in (await self.client.status()).sources if s.name == name)


@contextlib.asynccontextmanager
async def running(kubeconfig: Path, **settings: Any) -> AsyncIterator[Muxd]:
    async with (
        daemon_for(kubeconfig, **settings) as daemon,
        AsyncClient(str(daemon.grpc_address)) as client,
    ):
        muxd = Muxd(daemon, client)
        try:
            yield muxd
        finally:
            for subscriber in muxd.subscribers:
                await subscriber.close()
