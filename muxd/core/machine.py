"""The form that all policy takes.

A machine's state names the one request that it wants in flight, and the time at which it wants
another look. A driver makes that so, and hands back whatever arrives. To give up a request, a
machine only leaves the state: an answer to any request but the current one is dropped.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from dataclasses import dataclass, field

import msgspec

from muxd.core.ask import Answer, Request
from muxd.core.budget import Budget, Costs, Ticket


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


@dataclass(slots=True)
class Lore:
    """What one source has found out about the way to the cluster, for all of them."""

    bookmarks_work: bool = False
    idle_limit: float = math.inf  # A proxy cuts a watch that has been silent for this long.
    idle_limit_until: float = 0  # Then it is put to the test again, in case it was a coincidence.


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """What the machines of one cluster go by."""

    chance: Callable[[], float]  # Uniform from 0 to 1.
    budget: Budget
    costs: Costs
    lore: Lore = field(default_factory=Lore)
    lists: bool  # Whether a list may be a proof.
    watch_timeout: float
    resync_interval: float
    max_stale: float
    max_backfills: int
    backfill_bytes: int


def rest_beside(waiters: Sized) -> float:
    """For a machine whose look visits every waiter, and that each newcomer wakes."""
    return len(waiters) * 0.00002 if len(waiters) > 100 else 0


class Machine(ABC):
    ticket: Ticket | None = None  # If its requests take turns of the budget.

    def __init__(self, state: State, rules: Rules) -> None:
        self.state = state
        self._rules, self._backoff = rules, Backoff(rules.chance)
        self._wake: Callable[[], object] = lambda: None

    def attach(self, wake: Callable[[], object]) -> None:
        self._wake = wake

    def wake(self) -> None:
        """Have the driver call `step` soon."""
        self._wake()

    @property
    def rest(self) -> float:
        """The least time from one look to the next."""
        return 0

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


class Turnstile(Machine):
    """Gives out the budget's turns as they fall due."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(Idle(), rules)
        rules.budget.on_queued = self.wake

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        state.until = self._rules.budget.give_turns(now)
        return state
