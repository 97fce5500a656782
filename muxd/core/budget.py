"""What muxd may ask of the API server for proofs: whose turn it is, and how often a list may be."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

# A request takes one turn, and afterwards one more for each of these.
_BYTES_A_TURN = 256 << 10
_SECONDS_A_TURN, _LONGEST = 0.25, 2.0
_BURST_SECONDS = 0.25

MIN_INTERVAL = 0.1
# A pace that keeps the API server under a tenth of a core.
_REST = 14
# At most what a list can cost it. Any more of a request's time is network or queueing.
_MOST_PER_OBJECT, _MOST_PER_BYTE = 1e-4, 1e-7
_MEMORY_SECONDS = 300.0
# A list that takes about this long may only have waited for the server's progress tick, which
# other fresh reads bring about. Believed for long, it would leave the source to bookmarks.
_TICK_SECONDS, _TICK_MEMORY_SECONDS = (0.09, 0.3), 5.0


class Turn:
    def __init__(self, begin: Callable[[], object], left: int = 1) -> None:
        self.begin = begin
        self.left = left
        self.given = -math.inf


class Ticket:
    """One asker's requests, which it makes one at a time."""

    def __init__(self, *payers: Hashable) -> None:
        self.payers = dict.fromkeys(payers)
        self.turn: Turn | None = None
        self.began = math.inf  # Since `restart`: its first request, and the time of all.
        self.seconds = 0.0

    @property
    def queued(self) -> bool:
        return bool(self.turn and self.turn.left)

    @property
    def given(self) -> float:
        """When its last request was let go."""
        return self.turn.given if self.turn else -math.inf

    def restart(self) -> None:
        self.began, self.seconds = math.inf, 0


class Budget:
    """Turns come at a steady rate, and go round the payers, so that each bears its own delay.

    A request that serves several is in each one's queue, and leaves with the first.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self._due = -math.inf
        self._queues: dict[Hashable, deque[Turn]] = {}
        self.on_queued: Callable[[], object] = lambda: None

    def ask(self, ticket: Ticket, begin: Callable[[], object], now: float) -> Turn:
        ticket.turn = turn = Turn(begin)
        self._queue(turn, ticket.payers or [ticket])
        self.give_turns(now)
        return turn

    def bill(self, ticket: Ticket, payers: Iterable[Hashable]) -> None:
        """Its requests serve these too, the one that is waiting included."""
        new = dict.fromkeys(payer for payer in payers if payer not in ticket.payers)
        ticket.payers |= new
        if ticket.turn and ticket.queued:
            self._queue(ticket.turn, new)

    def withdraw(self, turn: Turn) -> None:
        turn.left = 0

    def spent(self, ticket: Ticket, size: int, began: float, now: float) -> None:
        ticket.began, ticket.seconds = min(ticket.began, began), ticket.seconds + now - began
        turns = size / _BYTES_A_TURN + min(now - began, _LONGEST) / _SECONDS_A_TURN
        self.charge(ticket, int(turns))

    def charge(self, ticket: Ticket, turns: int) -> None:
        """For what has been done already. Its payers' next requests wait behind this."""
        if turns:
            self._queue(Turn(lambda: None, turns), ticket.payers or [ticket])

    def give_turns(self, now: float) -> float:
        """Returns when to call again."""
        queues = self._queues
        while queues:
            queue = queues[payer := next(iter(queues))]
            while queue and not queue[0].left:
                queue.popleft()
            if queue and now < self._due:
                return self._due
            del queues[payer]
            if queue:
                queues[payer], turn = queue, queue[0]
                self._due = max(self._due, now - _BURST_SECONDS) + 1 / self.rate
                turn.left, turn.given = turn.left - 1, now
                turn.begin()
        return math.inf

    def _queue(self, turn: Turn, payers: Iterable[Hashable]) -> None:
        for payer in payers:
            self._queues.setdefault(payer, deque()).append(turn)
        self.on_queued()


class Costs(NamedTuple):
    """Of a metadata list, to an API server with a watch cache."""

    request: int = 50  # As many objects as cost what a request does.
    per_object: float = 0.00026  # Of pace: an object takes about 20 µs.
    per_byte: float = 1e-8

    def interval(self, objects: int, size: int, seconds: float = 0) -> float:
        """From one list to the next, given how long one takes.

        That shows a server without a cache, which reads and decodes every whole value.
        """
        work = min(seconds, objects * _MOST_PER_OBJECT + size * _MOST_PER_BYTE)
        return max(MIN_INTERVAL, objects * self.per_object, size * self.per_byte, work * _REST)

    def is_light(self, objects: int, size: int) -> bool:
        return self.interval(objects, size) <= MIN_INTERVAL


class Durations:
    """How long lists take. One slow answer says little, so it is the least of the last three.

    The first is believed alone: three lists of a large source without a cache cost too much.
    """

    def __init__(self) -> None:
        self._last = deque[float](maxlen=3)
        self._until = 0.0

    def add(self, seconds: float, now: float) -> None:
        self._last.append(seconds)
        doubtful = _TICK_SECONDS[0] < min(self._last) < _TICK_SECONDS[1]
        self._until = now + (_TICK_MEMORY_SECONDS if doubtful else _MEMORY_SECONDS)

    def usual(self, now: float) -> float:
        return min(self._last) if now < self._until else 0
