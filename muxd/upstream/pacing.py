"""When to send the next request."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Backoff:
    """Doubles up to ten seconds, with jitter, unless Retry-After asks for longer."""

    def __init__(self) -> None:
        self._ceiling = 0.0
        self._hurry = asyncio.Event()

    def reset(self) -> None:
        self._ceiling = 0.0

    def delay(self, retry_after: float | None = None) -> float:
        self._ceiling = min(max(self._ceiling * 2, 0.05), 10.0)
        return max(self._ceiling * random.uniform(0.5, 1), retry_after or 0)

    async def wait(self, retry_after: float | None = None) -> None:
        delay = self.delay(retry_after)
        least = max(min(delay, 0.5), retry_after or 0)
        self._hurry.clear()
        await asyncio.sleep(least)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(delay - least):
                await self._hurry.wait()

    def hurry(self) -> None:
        """There is reason to think that the next try will work."""
        self._hurry.set()


class Budget:
    """Lets requests through at a steady rate, in turn, with up to a second's worth saved up."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self._due = 0.0

    async def spend(self) -> None:
        now = time.monotonic()
        turn = max(self._due, now - 1)
        self._due = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)


class FreshRead(Generic[_T]):
    """Shares a read among concurrent callers. Each gets one that began after its call."""

    def __init__(self, read: Callable[[], Awaitable[_T]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()
        self._next: asyncio.Task[_T] | None = None
        self._tasks: set[asyncio.Task[_T]] = set()

    async def __call__(self) -> _T:
        if self._next is None:
            self._next = asyncio.create_task(self._run())
            self._tasks.add(self._next)
            self._next.add_done_callback(self._finished)
        return await asyncio.shield(self._next)

    async def _run(self) -> _T:
        async with self._turn:
            self._next = None
            return await self._read()

    def _finished(self, task: asyncio.Task[_T]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Every caller may have left, and that is not worth a warning.
