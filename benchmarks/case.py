"""What a benchmark is, and what it reports."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field


class Invalid(Exception):
    """The run went wrong, so its figures would mean nothing."""


@dataclass(frozen=True, kw_only=True)
class Case:
    """`measure` returns figures by name, and a name ends in its unit. No limits means no target."""

    name: str
    about: str
    measure: Callable[[], Awaitable[Mapping[str, float]]]
    at_most: Mapping[str, float] = field(default_factory=dict)


def spread(name: str, seconds: Iterable[float]) -> dict[str, float]:
    """By nearest rank, so that each figure is a sample that really occurred."""
    ordered = sorted(seconds)
    return {
        f"{name} {label}, ms": 1000 * ordered[math.ceil(share * len(ordered)) - 1]
        for label, share in (("median", 0.5), ("p99", 0.99), ("max", 1))
    }
