"""What a benchmark is, and what it reports."""

import contextlib
import math
import statistics
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

# By name. A name ends in its unit, if it has one: "muxd CPU per event, µs".
Figures: TypeAlias = Mapping[str, float]
# Each figure's value in every repeat that reported it.
Samples: TypeAlias = Mapping[str, Sequence[float]]


class Invalid(Exception):
    """The run went wrong, so its figures would mean nothing."""


class Shared:
    """Set-up that is too slow to repeat, which one case leaves for the next."""

    def __init__(self) -> None:
        self.kept: object = None
        self.cleanup = contextlib.AsyncExitStack()

    async def aclose(self) -> None:
        self.kept = None
        await self.cleanup.aclose()


@dataclass(frozen=True, kw_only=True)
class Run:
    """What a case is given."""

    repeats: int
    directory: Path  # Its own, and removed afterwards.
    profile: Path | None = None  # Where the daemon's profiles go, if they are wanted.
    earlier: Sequence[Samples] = ()  # Of the cases that it `needs`.
    shared: Shared = field(default_factory=Shared)


@dataclass(frozen=True, kw_only=True)
class Row:
    """A line of the results table: muxd's figure, those of its peers, and a target, if any."""

    ours: str
    peers: tuple[str, ...] = ()
    price: tuple[str, ...] = ()  # What muxd's figure costs.
    judged: str = ""  # The figure that the target is for, if not muxd's own.
    at_most: float | None = None
    at_least: float | None = None
    always: bool = False  # Every repeat must meet the target, and not just their median.

    @property
    def figure(self) -> str:
        return self.judged or self.ours

    def met(self, samples: Samples) -> bool | None:
        if self.at_most is None and self.at_least is None:
            return None
        values = samples[self.figure]
        low = -math.inf if self.at_least is None else self.at_least
        high = math.inf if self.at_most is None else self.at_most
        judged = values if self.always else [statistics.median(values)]
        return all(low <= value <= high for value in judged)


@dataclass(frozen=True, kw_only=True)
class Case:
    """`measure` sets up once, and yields figures for each repeat."""

    name: str
    about: str
    measure: Callable[[Run], AsyncIterator[Figures]]
    rows: Sequence[Row]
    needs: Sequence["Case"] = ()
    shares: bool = False  # Otherwise, whatever earlier cases have left running is stopped first.


def percentiles(name: str, seconds: Iterable[float]) -> dict[str, float]:
    """By nearest rank, so that each figure is a sample that really occurred."""
    ordered = sorted(seconds)
    return {
        f"{name} {label}, ms": 1000 * ordered[math.ceil(share * len(ordered)) - 1]
        for label, share in (("median", 0.5), ("p99", 0.99), ("max", 1))
    }
