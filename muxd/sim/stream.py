"""The wire between a watch and its client, where frames can be held, delayed or lost."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable

from aiohttp import web

_END = b""
_BATCH_BYTES = 256 * 1024


class Stream:
    """A queue of frames, ending in a clean close. No fault ever reorders it."""

    def __init__(self, http: web.BaseRequest) -> None:
        self.delay: Callable[[], float] | None = None
        self._http = http
        self._frames: deque[tuple[float, bytes]] = deque()  # each with the time that it is due
        self._allowance: float = float("inf")  # how many more frames may pass
        self._accepting = True
        self._changed = asyncio.Event()

    def send(self, frame: bytes) -> None:
        if self._accepting:
            self._frames.append((time.monotonic() + self.delay() if self.delay else 0, frame))
            self._changed.set()

    def close(self) -> None:
        self.send(_END)
        self._accepting = False

    def hold(self) -> None:
        self._allowance = 0

    def release(self, frames: float = float("inf")) -> None:
        self._allowance += frames
        self._changed.set()

    def silence(self) -> None:
        self._accepting = False
        self._frames.clear()

    def cut(self) -> None:
        self.silence()
        abort(self._http)

    async def serve(self) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._http)
            while True:
                batch = await self._next_batch()
                await response.write(b"".join(batch))
                if batch[-1] == _END:
                    break
        return response

    async def _next_batch(self) -> list[bytes]:
        while (wait := self._time_until_next()) != 0:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._changed.wait()
        batch, size = [], 0
        while size < _BATCH_BYTES and self._time_until_next() == 0:
            _, frame = self._frames.popleft()
            self._allowance -= 1
            batch.append(frame)
            size += len(frame)
        return batch

    def _time_until_next(self) -> float | None:
        """Seconds until a frame may pass, or None if waiting alone will not bring one."""
        if not self._frames or self._allowance < 1:
            return None
        return max(0, self._frames[0][0] - time.monotonic())


def abort(http: web.BaseRequest) -> None:
    """Drop the connection without finishing the response."""
    if http.transport:
        http.transport.abort()
