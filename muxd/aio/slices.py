"""Sharing the event loop: in slices of time, live events first, and callers in turn.

Between two polls of the sockets there is one slice for the dispatcher's own choice, of rounds or of
one bulk task, and one for the tasks that carry live events. Work that can grow looks at the clock
after each small unit, so a slice overruns by one unit at most.
"""

import asyncio
import logging
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Generator, Hashable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

_T = TypeVar("_T")
SLICE_SECONDS = 0.002
# What live work leaves to bulk work, however much there is. Nobody could start a watch otherwise.
_BULK_SHARE = 1 / 5
# A round only wakes a task. This much of its slice is set aside for what that will do.
_TASK_SECONDS = 0.0001
_LONG_STEP_SECONDS = 0.1
# It works until the dispatcher's slice is spent, and says whether it has finished.
Round = Callable[[], bool]


def stopwatch() -> Callable[[], bool]:
    """Says whether half a slice has passed since now. uvloop's clock counts whole milliseconds."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + SLICE_SECONDS / 2
    return lambda: clock() > deadline


class Share:
    """The turns of all work with one key. The name is for the log."""

    __slots__ = ("_dispatcher", "key", "name")

    def __init__(self, dispatcher: "Dispatcher", key: Hashable, name: str) -> None:
        self._dispatcher, self.key, self.name = dispatcher, key, name

    async def pause(self, *, long: bool = False) -> None:
        """Before each unit of bulk work. It waits for a turn, unless a short one fits in this."""
        if long or self._dispatcher.turn_is_over():
            await self._dispatcher.turn(self)

    async def run(self, work: Generator[None, None, _T]) -> _T:
        """Do bulk work that yields after each unit.

        It waits only between units. So it acts first on what the caller has just seen, and the
        caller goes on from what it saw last.
        """
        dispatcher, clock = self._dispatcher, self._dispatcher.clock
        try:
            while True:
                next(work)
                if clock() >= dispatcher.turn_ends:
                    await dispatcher.turn(self)
        except StopIteration as done:
            result: _T = done.value
            return result

    def soon(self, wake: Callable[[], object]) -> None:
        """Live work that only wakes a task."""

        def round() -> bool:
            self._dispatcher.woke_task()
            while once:  # A round that raises is run again.
                once.pop()()
            return True

        once = [wake]
        self._dispatcher.add(self, round)

    async def hurry(self) -> None:
        """Before each unit of live work in a task. It waits only for other live work."""
        if not self._dispatcher.admit_live(self):
            await self._dispatcher.live_turn(self)
            # It gets one unit even if that slice is spent, or whoever spent it would do so again.
            self._dispatcher.admit_live(self)


class _Rota(Generic[_T]):
    """A queue for each key. The first key is served until it runs out, or is sent to the back."""

    def __init__(self) -> None:
        self.queues: OrderedDict[Hashable, deque[tuple[Share, _T]]] = OrderedDict()

    def add(self, share: Share, item: _T) -> None:
        if (queue := self.queues.get(share.key)) is None:
            queue = self.queues[share.key] = deque()
        queue.append((share, item))

    def take(self) -> tuple[Share, _T]:
        key, queue = next(iter(self.queues.items()))
        if len(queue) == 1:
            del self.queues[key]
        return queue.popleft()

    def send_back(self, key: Hashable) -> None:
        if key in self.queues:
            self.queues.move_to_end(key)


class Dispatcher:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.clock = self.loop.time
        self.rounds_end = self.turn_ends = -math.inf
        self._live_ends: float | None = None
        self._rounds, self._turns = _Rota[Round](), _Rota[asyncio.Future[None]]()
        self._ticking = False
        self._turn: tuple[Hashable, float] | None = None  # Whose is under way, and since when.
        self._used = 0.0  # By the first key's turns in a row. Many short ones count as one slice.
        self._owed = 0.0  # To bulk work.
        self._running: tuple[str, float] | None = None
        self._cpu = -math.inf, 0.0  # When the CPU time was last read, and what it was.

    def share(self, key: Hashable, name: str) -> Share:
        return Share(self, key, name)

    def add(self, share: Share, round: Round) -> None:
        self._rounds.add(share, round)
        self._tick_soon()  # After the rest of this read from upstream.

    def woke_task(self) -> None:
        self.rounds_end -= _TASK_SECONDS

    def turn_is_over(self) -> bool:
        return self.clock() >= self.turn_ends

    async def turn(self, share: Share) -> None:
        self._turns.add(share, given := self.loop.create_future())
        self._tick_soon()
        await given
        # The next tick is right behind this task in the loop's queue, and ends the turn.
        self._turn = share.key, (began := self.clock())
        self.turn_ends = began + SLICE_SECONDS
        self._blame(share.name)

    def admit_live(self, share: Share) -> bool:
        if self._live_ends is None:
            self._live_ends = self.clock() + SLICE_SECONDS
            self._tick_soon()
        elif self.clock() >= self._live_ends:
            return False
        self._blame(share.name)
        return True

    def live_turn(self, share: Share) -> asyncio.Future[None]:
        given = self.loop.create_future()
        share.soon(lambda: None if given.done() else given.set_result(None))
        return given

    def _tick_soon(self) -> None:
        if not self._ticking:
            self._ticking = True
            self.loop.call_soon(self._tick)

    def _tick(self) -> None:
        self._end_turn()
        gave = False
        try:
            if self._rounds.queues and (self._owed < SLICE_SECONDS or not self._turns.queues):
                self._run_rounds()
            else:
                gave = self._give_turn()
        finally:  # One sleeper's error must not leave the others asleep.
            self._blame(None)
            self._ticking = False
            if gave or self._rounds.queues or self._turns.queues:
                self._tick_soon()

    def _run_rounds(self) -> None:
        rounds, began = self._rounds, self.clock()
        self.rounds_end = began + SLICE_SECONDS
        while rounds.queues:
            (share, round), finished = rounds.take(), False
            self._blame(share.name)
            try:
                finished = round()
            finally:
                if not finished:
                    rounds.add(share, round)
            if self.clock() >= self.rounds_end:
                rounds.send_back(share.key)
                break
        if self._turns.queues:
            spent = SLICE_SECONDS + self.clock() - self.rounds_end
            self._owed += spent * _BULK_SHARE / (1 - _BULK_SHARE)

    def _give_turn(self) -> bool:
        while self._turns.queues:
            if not (given := self._turns.take()[1]).done():
                given.set_result(None)
                return True
        self._owed = 0
        return False

    def _end_turn(self) -> None:
        self._blame(None)
        self.turn_ends, self._live_ends = -math.inf, None
        if self._turn:
            (key, began), self._turn = self._turn, None
            took = self.clock() - began
            self._used += took
            if self._used >= SLICE_SECONDS * 0.99:
                self._turns.send_back(key)
                self._used = self._owed = 0

    def _blame(self, name: str | None) -> None:
        """Whose work comes next. CPU time must agree, or a busy machine would accuse anyone."""
        if name is None and self._running is None:
            return
        began, (sampled, used) = self.clock(), self._cpu
        if began - sampled >= _LONG_STEP_SECONDS / 10:  # It takes a system call.
            self._cpu = began, time.thread_time()
            culprit, since = self._running or ("", began)
            if (took := min(began - since, self._cpu[1] - used)) >= _LONG_STEP_SECONDS:
                log.warning("everyone waited %.1f s for one step of %s", took, culprit)
        self._running = None if name is None else (name, began)
