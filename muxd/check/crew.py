"""Background tasks that end together, and waiting that a pause of this process does not use up."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Self

from muxd.check.evidence import TICK


class Crew:
    def __init__(self, ticks: list[float]) -> None:
        self._ticks = ticks
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        self.spawn(self._tick())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        for outcome in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(work))
        return self._tasks[-1]

    async def wait(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        end = len(self._ticks) + seconds / TICK
        while len(self._ticks) < end and not until():
            await asyncio.sleep(2 * TICK)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._ticks.append(time.monotonic())
