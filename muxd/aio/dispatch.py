"""Waking many: at little cost in memory, and without holding up other work."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

# All rounds together give way to other work this often.
_SLICE_SECONDS = 0.002
# A write costs much the same for one event as for several. So a crowd rests between rounds, and
# what arrives meanwhile goes out together. Rounds take at most this share of the time, unless that
# would put their starts more than a period apart.
_CROWD = 32
_SHARE = 1 / 4
_PERIOD_SECONDS = 0.1
_SLOTS_PER_SECOND = 10


class Sleeper(Protocol):
    def wake(self) -> None: ...


_S = TypeVar("_S", bound=Sleeper)
Slot = dict[Callable[[], None], None]


class Dispatcher:
    """One queue of rounds, which take turns."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._rounds: deque[Callable[[float], bool]] = deque()

    def add(self, advance: Callable[[float], bool]) -> None:
        """It is called with a deadline, until it says that it has finished."""
        if not self._rounds:
            self.loop.call_soon(self._slice)  # After the rest of this read from upstream.
        self._rounds.append(advance)

    def _slice(self) -> None:
        rounds, deadline = self._rounds, self.loop.time() + _SLICE_SECONDS
        try:
            while rounds and rounds[0](deadline):
                rounds.popleft()
                if self.loop.time() >= deadline:
                    return
            rounds.rotate(-1)
        finally:  # One sleeper's error must not leave the others asleep.
            if rounds:
                self.loop.call_soon(self._slice)


class Audience(Generic[_S]):
    """Those who are woken together, once for all the marks since their last round began."""

    def __init__(self, dispatcher: Dispatcher, begin: Callable[[], None] = lambda: None) -> None:
        self.members: dict[_S, None] = {}
        self._dispatcher, self._loop = dispatcher, dispatcher.loop
        self._begin = begin
        self._due = self._busy = False
        self._round: Iterator[_S] | None = None
        self._began = 0.0

    def mark(self) -> None:
        self._due = True
        if not self._busy:
            self._queue()

    def _queue(self) -> None:
        self._busy = self._due
        if self._due:
            self._dispatcher.add(self._advance)

    def _advance(self, deadline: float) -> bool:
        clock, members = self._loop.time, self.members
        if self._round is None:
            self._round, self._began, self._due = iter(list(members)), clock(), False
            self._begin()
        for member in self._round:
            if member in members:
                member.wake()
            if clock() >= deadline:
                return False
        self._round = None
        if len(members) > _CROWD:
            self._loop.call_soon(self._rest)  # By then the writes have been made.
        elif self._due:
            self._loop.call_soon(self._queue)
        else:
            self._busy = False
        return True

    def _rest(self) -> None:
        took = self._loop.time() - self._began
        self._loop.call_later(max(0, min(took / _SHARE, _PERIOD_SECONDS) - took), self._queue)


class Flag:
    """An asyncio.Event for one waiter, at a tenth of the size. There are two for every watcher."""

    __slots__ = ("_raised", "_waiter")

    def __init__(self) -> None:
        self._raised = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._raised = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def clear(self) -> None:
        self._raised = False

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        if self._raised:
            self._waiter.set_result(None)
        return self._waiter


class Alarms:
    """Timers that need not be exact, for an eighth of the memory. Every idle watcher has one."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._slots: dict[int, Slot] = {}

    def add(self, delay: float, callback: Callable[[], None]) -> Slot:
        """Call back a little after a delay, unless the callback is removed from its slot."""
        number = math.ceil((self._loop.time() + delay) * _SLOTS_PER_SECOND)
        if number not in self._slots:
            self._slots[number] = {}
            self._loop.call_at(number / _SLOTS_PER_SECOND, self._ring, number)
        self._slots[number][callback] = None
        return self._slots[number]

    def _ring(self, number: int) -> None:
        slot = self._slots.pop(number)
        while slot:
            slot.popitem()[0]()
