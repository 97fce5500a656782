"""The form that all policy takes.

A machine's state names the one request that it wants in flight, and the time at which it wants
another look. A driver makes that so, and hands back whatever arrives. To give up a request, a
machine only leaves the state: an answer to any request but the current one is dropped.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from muxd.core.ask import Answer, Request


class State(msgspec.Struct, eq=False, kw_only=True):
    request: Request | None = None
    until: float = math.inf


class Idle(State): ...


class Finished(State): ...


class Backoff:
    """Doubles up to ten seconds, with jitter, unless Retry-After asks for longer."""

    def __init__(self, chance: Callable[[], float]) -> None:
        self._chance = chance
        self._ceiling = 0.0

    def reset(self) -> None:
        self._ceiling = 0.0

    def delay(self, retry_after: float | None = None) -> float:
        self._ceiling = min(max(self._ceiling * 2, 0.05), 10.0)
        return max(self._ceiling * (1 - self._chance() / 2), retry_after or 0)


class RateLimit:
    """Gives out turns at a steady rate, with up to a second's worth saved up."""

    def __init__(self, rate: float) -> None:
        self._interval = 1 / rate
        self.due = -math.inf  # When the next turn is.

    def turn(self, now: float) -> float:
        """Take a turn. It begins at the time returned."""
        turn = max(self.due, now - 1)
        self.due = turn + self._interval
        return turn


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What the machines of one cluster go by."""

    chance: Callable[[], float]  # Uniform from 0 to 1.
    rate: RateLimit  # Of proofs and audits.
    lists: bool  # Whether a list may be a proof.
    watch_timeout: float
    resync_interval: float
    max_stale: float
    max_backfills: int
    backfill_bytes: int


class Machine(ABC):
    def __init__(self, state: State, rules: Rules) -> None:
        self.state = state
        self._rules, self._backoff = rules, Backoff(rules.chance)
        self._wake: Callable[[], None] = lambda: None

    def attach(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def wake(self) -> None:
        """Have the driver call `step` soon."""
        self._wake()

    def step(self, now: float) -> None:
        while (state := self._next(self.state, None, now)) is not self.state:
            self.state = state

    def take(self, request: Request, answer: Answer, now: float) -> None:
        if request is self.state.request:
            self._enter(self._next(self.state, answer, now))

    def _enter(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self._wake()

    @abstractmethod
    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        """The table. Without an answer it is only a look, and may come at any time."""
