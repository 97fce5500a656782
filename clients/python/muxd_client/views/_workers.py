"""Runs a view's functions for the muxd beside this process, blocking or under asyncio."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import grpc

from muxd_client import _channel
from muxd_client._errors import ConfigError, MuxdError, UnavailableError, translate
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._definition import ViewDefinition
from muxd_client.views._session import Session


class _BaseWorker:
    def __init__(self, address: str, view: ViewDefinition) -> None:
        """`address` is `host:port` or `unix:PATH`. Nothing is dialled until the worker runs."""
        if not address:
            raise ConfigError("the worker needs an address")
        self._address = address
        self._dial = _channel.target(address), _channel.options(address, None)
        self._session = Session(view)

    def _ended(self, error: Any = None) -> MuxdError:
        if error is None:
            return UnavailableError(f"muxd at {self._address} ended the stream")
        return translate(error.code(), error.details(), self._address)


class Worker(_BaseWorker):
    """Calls the functions one at a time, in the thread that runs it."""

    def __init__(self, address: str, view: ViewDefinition) -> None:
        super().__init__(address, view)
        self._stopped = threading.Event()
        self._call: Any = None

    def run(self) -> None:
        """Serve the view until `stop`. Raises only if muxd refuses the definition."""
        with grpc.insecure_channel(*self._dial) as channel:
            while not self._stopped.is_set():
                error = self._serve(_channel.stub(channel))
                if not self._stopped.is_set():
                    self._stopped.wait(self._session.retry_delay(error))

    def stop(self) -> None:
        """Make `run` return, from any thread. The view is then stale until it has a worker."""
        self._stopped.set()
        if self._call:
            self._call.cancel()

    def _serve(self, stub: Any) -> MuxdError:
        requests: queue.SimpleQueue[pb.DeriveRequest | None] = queue.SimpleQueue()
        requests.put(self._session.begin())
        call = self._call = stub.Derive(iter(requests.get, None))
        try:
            # A `stop` just before this call was made has cancelled only the last one.
            for response in () if self._stopped.is_set() else call:
                for request in self._session.receive(response):
                    requests.put(request)
        except grpc.RpcError as error:
            return self._ended(error)
        finally:
            call.cancel()
            requests.put(None)
        return self._ended()


class AsyncWorker(_BaseWorker):
    """Calls the functions on the event loop."""

    async def run(self) -> NoReturn:
        """Serve the view until cancelled. Raises only if muxd refuses the definition."""
        async with grpc.aio.insecure_channel(*self._dial) as channel:
            while True:
                error = await self._serve(_channel.stub(channel))
                await asyncio.sleep(self._session.retry_delay(error))

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run in the background for the length of a block. A refusal interrupts the block."""
        try:
            async with asyncio.TaskGroup() as tasks:
                task = tasks.create_task(self.run())
                yield
                task.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    async def _serve(self, stub: Any) -> MuxdError:
        # Results are queued, since a failed `write` hides the status that says why it failed.
        requests: asyncio.Queue[pb.DeriveRequest | None] = asyncio.Queue()
        requests.put_nowait(self._session.begin())

        async def outgoing() -> AsyncIterator[pb.DeriveRequest]:
            while (request := await requests.get()) is not None:
                yield request

        call = stub.Derive(outgoing())
        try:
            async for response in call:
                for request in self._session.receive(response):
                    requests.put_nowait(request)
                    await asyncio.sleep(0)
        except grpc.RpcError as error:
            return self._ended(error)
        finally:
            call.cancel()
            requests.put_nowait(None)
        return self._ended()
