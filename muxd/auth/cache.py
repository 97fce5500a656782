"""Remembers answers for a short time, and asks each question once however many want it."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from muxd.aio.tasks import Supervisor, now
from muxd.api.errors import Exhausted, HubError, Unavailable

_T = TypeVar("_T")
_MAX_ENTRIES = 16_384
# A flood of bad tokens must not become a flood of reviews, nor a queue without end.
_MAX_ASKING = 32
_MAX_WAITING = 4096
_TURN_SECONDS = 10.0


class AnswerCache(Generic[_T]):
    def __init__(self, seconds: float, tasks: Supervisor) -> None:
        self._tasks = tasks
        self._seconds = seconds
        self._answers: OrderedDict[Hashable, tuple[float, _T]] = OrderedDict()
        self._asking: dict[Hashable, asyncio.Task[_T]] = {}
        self._turn = asyncio.Semaphore(_MAX_ASKING)

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[_T]]) -> _T:
        """Failures are not remembered."""
        while self._answers and next(iter(self._answers.values()))[0] <= now():
            self._answers.popitem(last=False)
        if known := self._answers.get(key):
            return known[1]
        if key not in self._asking:
            if len(self._asking) >= _MAX_WAITING:
                raise Exhausted("too many callers are waiting to be checked")
            self._asking[key] = self._tasks.spawn(self._ask(key, ask), "review", HubError)
        return await asyncio.shield(self._asking[key])

    async def _ask(self, key: Hashable, ask: Callable[[], Awaitable[_T]]) -> _T:
        try:
            async with asyncio.timeout(_TURN_SECONDS) as patience, self._turn:
                patience.reschedule(None)  # The question has a limit of its own.
                answer = await ask()
        except TimeoutError:
            raise Unavailable("muxd cannot check access: the API server is too slow") from None
        finally:
            del self._asking[key]
        self._answers[key] = now() + self._seconds, answer
        if len(self._answers) > _MAX_ENTRIES:
            self._answers.popitem(last=False)
        return answer
