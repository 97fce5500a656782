"""Writes a stream's messages, and gives up on a client that has stopped reading."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from muxd.api.errors import Unavailable

Write = Callable[[bytes], Awaitable[None]]


class _Outlet:
    """One timer looks in now and then. A timeout for each write would add a tenth to its cost."""

    def __init__(self, write: Write, patience: float, deadline: asyncio.Timeout) -> None:
        self._write = write
        self._patience = patience
        self._deadline = deadline
        self._loop = asyncio.get_running_loop()
        self._since: float | None = None  # When the write in progress began.
        self.timer: asyncio.TimerHandle | None = None

    async def write(self, message: bytes) -> None:
        self._since = self._loop.time()
        if self.timer is None:
            self.timer = self._loop.call_later(self._patience, self._look)
        try:
            await self._write(message)
        finally:
            del message  # grpcio keeps a failed call's frames in a cycle.
        self._since = None

    def _look(self) -> None:
        self.timer = None
        if self._since is None:
            return
        if (left := self._since + self._patience - self._loop.time()) > 0:
            self.timer = self._loop.call_later(left, self._look)
        else:
            self._deadline.reschedule(0)


@contextlib.asynccontextmanager
async def impatient(write: Write, patience: float) -> AsyncIterator[Write]:
    """A `write` that ends the block with Unavailable if one call takes longer than `patience`."""
    deadline = asyncio.timeout(None)
    outlet = _Outlet(write, patience, deadline)
    try:
        async with deadline:
            yield outlet.write
    except TimeoutError:
        raise Unavailable("the client stopped reading (writeTimeout)") from None
    finally:
        if outlet.timer:
            outlet.timer.cancel()
