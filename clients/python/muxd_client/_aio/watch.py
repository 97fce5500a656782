"""Drives a `Subscription` over one gRPC stream after another."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import Self, TypeAlias

import grpc

from muxd_client._errors import MuxdError, UnavailableError, translate
from muxd_client._events import Event
from muxd_client._results import Resource
from muxd_client._subscription import Subscription
from muxd_client.v1 import muxd_pb2 as pb

_Call: TypeAlias = "grpc.aio.UnaryStreamCall[pb.WatchRequest, pb.WatchResponse]"


class AsyncWatch:
    """An endless iterator of events, which reconnects and resumes by itself.

    It raises only errors that retrying cannot help, and ends when it or its client is closed.
    It reads only when asked, so a slow consumer slows the stream. Cancelling a read, as a timeout
    does, loses nothing and keeps the stream. One task at a time may read.
    """

    def __init__(
        self,
        request: pb.WatchRequest,
        *,
        address: str,
        dial: Callable[[pb.WatchRequest], _Call],
        on_connect: Callable[[], object] | None,
        on_disconnect: Callable[[MuxdError], object] | None,
    ) -> None:
        self._subscription = Subscription(request)
        self._address = address
        self._dial = dial
        self._on_connect = on_connect
        self._on_disconnect = on_disconnect
        self._call: _Call | None = None
        self._reading: asyncio.Task[object] | None = None
        self._connected = False
        self._dialled_at = 0.0
        self._retry_at = 0.0
        self._closed = asyncio.Event()

    @property
    def cursor(self) -> str:
        """Resumes after the last event yielded. Save it once you have handled that event."""
        return self._subscription.cursor

    @property
    def resources(self) -> tuple[Resource, ...]:
        """What the selections resolved to, in their order. Empty until muxd has answered."""
        return self._subscription.resources

    @property
    def connected(self) -> bool:
        """Whether muxd has answered on the current stream, as of the last read."""
        return self._connected

    async def close(self) -> None:
        self._closed.set()
        self._hang_up()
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
            if event := self._subscription.next_event():
                return event
            if self._call:
                await self._read(self._call)
            elif (delay := self._retry_at - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await self._closed.wait()
            else:
                self._dialled_at = time.monotonic()
                self._call = self._dial(self._subscription.request())
        raise StopAsyncIteration

    async def _read(self, call: _Call) -> None:
        # gRPC cancels a call with its reader, so the read is a task that can outlive ours.
        reading = self._reading = self._reading or asyncio.create_task(_next_response(call))
        await asyncio.wait([reading])
        self._reading = None
        if self._closed.is_set():
            return
        match reading.result():
            case pb.WatchResponse() as response:
                self._received(response)
            case grpc.aio.AioRpcError() as error:
                self._ended(translate(error.code(), error.details(), self._address))
            case _:
                self._ended(UnavailableError(f"muxd at {self._address} ended the stream"))

    def _received(self, response: pb.WatchResponse) -> None:
        self._subscription.receive(response)
        if not self._connected:
            self._connected = True
            if self._on_connect:
                self._on_connect()

    def _ended(self, error: MuxdError) -> None:
        self._hang_up()
        now = time.monotonic()
        self._retry_at = now + self._subscription.retry_delay(now - self._dialled_at)
        if not error.retryable:
            raise error
        if self._on_disconnect:
            self._on_disconnect(error)

    def _hang_up(self) -> None:
        if self._call:
            self._call.cancel()
        self._call, self._connected = None, False


async def _next_response(call: _Call) -> object:
    """An error is returned, since asyncio complains of one that a task's owner never collects."""
    try:
        return await call.read()
    except grpc.aio.AioRpcError as error:
        return error
