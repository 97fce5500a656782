"""How a view is doing, as its worker is told for its server's readiness."""

from typing import NamedTuple

from muxd.api.events import State


class Trouble(NamedTuple):
    state: State  # SYNCING if it is only a wait that will end by itself.
    message: str


class Condition(NamedTuple):
    state: State
    message: str
    served: bool


def of_input(state: State | None, message: str) -> Trouble:
    """Given an input's STATUS."""
    kept = state if state is State.MISSING or state is State.SYNCING else State.STALE
    return Trouble(kept, f"its input {message}")


def worst(troubles: list[Trouble]) -> Trouble | None:
    order = State.MISSING, State.STALE, State.SYNCING
    return min(troubles, key=lambda trouble: order.index(trouble.state), default=None)
