"""A watch that is awaited."""

import asyncio
import contextlib
from typing import Any, Self

import grpc

from muxd_client._events import Event
from muxd_client._watch import BaseWatch, WatchState
from muxd_client.v1 import muxd_pb2 as pb


class AsyncWatch(BaseWatch):
    """An endless iterator of events, which reconnects and resumes by itself.

    It raises only errors that retrying cannot help, and ends when it or its client is closed.
    It reads only when asked, so a slow consumer slows the stream. Cancelling a read, as a timeout
    does, loses nothing and keeps the stream. One task at a time may read.
    """

    def __init__(self, state: WatchState) -> None:
        super().__init__(state)
        self._reading: asyncio.Task[object] | None = None
        self._closed = asyncio.Event()

    async def close(self) -> None:
        self._closed.set()
        self._state.hang_up()
        if self._reading:
            await asyncio.wait([self._reading])

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._closed.is_set():
            if event := self._state.subscription.next_event():
                return event
            await self._advance()
        raise StopAsyncIteration

    async def _next_batch(self) -> list[pb.Event] | None:
        """The events of the next response, which may have none. None once closed."""
        while not self._closed.is_set():
            if await self._advance():
                return self._state.subscription.rest_of_batch()
        return None

    async def _advance(self) -> bool:
        """Back off, dial or read. Returns whether a response came."""
        state = self._state
        if state.call is not None:
            # gRPC cancels a call with its reader, so the read is a task that can outlive ours.
            reading = self._reading = self._reading or asyncio.create_task(_read(state.call))
            await asyncio.wait([reading])
            self._reading = None
            if not self._closed.is_set():
                state.received(reading.result())
        elif state.backoff:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(state.backoff):
                    await self._closed.wait()
        else:
            state.dial()
        return state.connected


async def _read(call: Any) -> object:
    """An error is returned, since asyncio complains of one that a task's owner never collects."""
    try:
        return await call.read()
    except grpc.RpcError as error:
        return error
