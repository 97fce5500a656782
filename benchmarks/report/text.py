"""Figures and targets in words."""

import statistics
from collections.abc import Sequence

from benchmarks.case import Row


def split(figure: str) -> tuple[str, str]:
    """Its label and its unit."""
    label, comma, unit = figure.rpartition(", ")
    return (label, unit) if comma else (figure, "")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 3):.3g}"


def summary(values: Sequence[float], unit: str = "") -> str:
    """The median, and the range if the repeats differ."""
    median = f"{number(statistics.median(values))} {unit}".strip()
    low, high = number(min(values)), number(max(values))
    return median if low == high else f"{median} ({low} to {high})"


def target(row: Row) -> str:
    bounds = ("at least", row.at_least), ("at most", row.at_most)
    words = " and ".join(f"{word} {number(limit)}" for word, limit in bounds if limit is not None)
    if not words:
        return "none"
    return f"{words} {split(row.figure)[1]}".strip() + (" in every repeat" if row.always else "")
