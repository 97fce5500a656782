"""A streaming call from which one pass of the event loop takes all that has arrived.

grpc.aio hands over one message every few passes. etcd sends one for each revision, so a busy loop
would fall ever further behind. The blocking API, on a thread, does not wait for the loop.
"""

import asyncio
import queue
import threading
import time
from collections import deque
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

_M = TypeVar("_M", bound=Message)

# With this, a member of etcd that is cut off from its leader fails calls. Otherwise they hang.
METADATA = (("hasleader", "true"),)
_MAX_BYTES = 1 << 20  # Beyond this, flow control makes the server wait.
_BUSY_SECONDS = 0.005
_PAUSE_SECONDS, _MOST_PAUSES = 0.001, 20


class Ended(Exception):
    """The server ended the call, without an error."""


class Stream(Generic[_M]):
    """It owns the channel."""

    def __init__(self, channel: grpc.Channel, method: str, answer: type[_M]) -> None:
        self._channel, self._answer = channel, answer
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._taken: deque[bytes | Exception] = deque()
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._room = threading.Condition()  # Guards all below.
        self._arrived: list[bytes | Exception] = []
        self._bytes, self._since, self._closed = 0, 0.0, False
        stub: Any = channel.stream_stream(method)
        call = stub(iter(self._requests.get, None), metadata=METADATA)
        threading.Thread(target=self._receive, args=(call,), name="ledger", daemon=True).start()

    @property
    def has_more(self) -> bool:
        """Whether `read` would return a message at once."""
        return bool(self._taken) and isinstance(self._taken[0], bytes)

    def send(self, request: Message) -> None:
        self._requests.put(request.SerializeToString())

    async def read(self) -> _M:
        """Raises RpcError or Ended."""
        if not self._taken:
            await self._ready.wait()
            self._take()
        if isinstance(item := self._taken.popleft(), Exception):
            raise item
        return self._answer.FromString(item)

    def close(self) -> None:
        with self._room:
            self._closed = True
            self._room.notify()
        self._channel.close()
        self._requests.put(None)

    def _take(self) -> None:
        # A loop that comes late has also kept the thread from the interpreter, so more is waiting
        # inside gRPC. It stands aside for as long as that keeps coming.
        for _ in range(_MOST_PAUSES if time.perf_counter() > self._since + _BUSY_SECONDS else 0):
            count = len(self._arrived)
            time.sleep(_PAUSE_SECONDS)
            if count == len(self._arrived):
                break
        with self._room:
            self._taken, self._arrived, self._bytes = deque(self._arrived), [], 0
            self._ready.clear()
            self._room.notify()

    def _receive(self, call: Any) -> None:
        try:
            for data in call:
                self._give(data, len(data))
            self._give(Ended())
        except Exception as error:
            self._give(error)

    def _give(self, item: bytes | Exception, size: int = 0) -> None:
        with self._room:
            self._room.wait_for(lambda: self._closed or self._bytes < _MAX_BYTES)
            if self._closed:
                return
            if not self._arrived:
                self._since = time.perf_counter()
                self._loop.call_soon_threadsafe(self._ready.set)
            self._arrived.append(item)
            self._bytes += size
