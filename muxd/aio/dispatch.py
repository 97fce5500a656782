"""Waking many: at little cost in memory, and without holding up other work."""

import asyncio
import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Generic, Protocol, TypeVar

from muxd.aio.slices import Dispatcher, Share

_SLOTS_PER_SECOND = 10


class Sleeper(Protocol):
    def wake(self) -> bool | None:
        """True if that has left the work to a task."""


_S = TypeVar("_S", bound=Sleeper)
Slot = dict[Callable[[], None], None]


class Audience(Generic[_S]):
    """Those who are woken together, once for all the marks since their last round began.

    So a crowd that keeps up gets each event at once, and one that does not gets several in a write.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        share: Share,
        begin: Callable[[], Iterable[None] | None] = lambda: None,
    ) -> None:
        """If `begin` returns work, each round does that first."""
        self.members: dict[_S, None] = {}
        self._dispatcher, self._share = dispatcher, share
        self._begin = begin
        self._due = self._busy = False
        self._round: Iterator[_S] | None = None
        self._first: Iterator[None] | None = None

    def mark(self) -> None:
        self._due = True
        if not self._busy:
            self._queue()

    def _queue(self) -> None:
        self._busy = True
        self._dispatcher.add(self._share, self._advance)

    def _advance(self) -> bool:
        dispatcher, clock, members = self._dispatcher, self._dispatcher.clock, self.members
        if self._round is None:
            if self._first is None:
                self._due = False
                self._first = iter(self._begin() or ())
            for _ in self._first:
                if clock() >= dispatcher.rounds_end:
                    return False
            self._round, self._first = iter(list(members)), None
        for member in self._round:
            if member in members and member.wake():
                dispatcher.woke_task()
            if clock() >= dispatcher.rounds_end:
                return False
        self._round, self._busy = None, self._due
        if self._due:
            dispatcher.loop.call_soon(self._queue)
        return True


class Flag:
    """An asyncio.Event for one waiter, at a tenth of the size. There are two for every watcher."""

    __slots__ = ("_raised", "_waiter")

    def __init__(self) -> None:
        self._raised = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> bool:
        """Says whether that woke anyone."""
        self._raised = True
        if self._waiter is None or self._waiter.done():
            return False
        self._waiter.set_result(None)
        return True

    def clear(self) -> None:
        self._raised = False

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        if self._raised:
            self._waiter.set_result(None)
        return self._waiter


class Alarms:
    """Timers that need not be exact, for an eighth of the memory. Every idle watcher has one."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._loop = dispatcher, dispatcher.loop
        self._share = dispatcher.share(self, "watchers' timers")
        self._slots: dict[int, Slot] = {}

    def add(self, delay: float, callback: Callable[[], None]) -> Slot:
        """Call back a little after a delay, unless the callback is removed from its slot."""
        number = math.ceil((self._loop.time() + delay) * _SLOTS_PER_SECOND)
        if number not in self._slots:
            self._slots[number] = {}
            ring = partial(self._ring, number)
            self._loop.call_at(number / _SLOTS_PER_SECOND, self._dispatcher.add, self._share, ring)
        self._slots[number][callback] = None
        return self._slots[number]

    def _ring(self, number: int) -> bool:
        slot = self._slots[number]
        while slot:
            slot.popitem()[0]()
            if self._dispatcher.clock() >= self._dispatcher.rounds_end:
                return False
        del self._slots[number]
        return True
