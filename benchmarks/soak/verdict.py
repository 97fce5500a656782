"""What it means to level off."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

# How far the median of the last quarter may be above that of the second. The first is warm-up.
MEMORY_SHARE = 0.02
COUNT_MARGIN = 10


class Sample(NamedTuple):
    memory: float  # Resident, in MiB.
    tasks: float
    descriptors: float
    sources: float
    history: float  # In bytes.


class Check(NamedTuple):
    name: str
    before: float
    after: float
    most: float

    @property
    def passed(self) -> bool:
        return self.after <= self.most


def quarters(samples: Sequence[Sample]) -> list[Sample]:
    """The medians of each quarter of a run."""
    count = len(samples)
    parts = (samples[count * i // 4 : count * (i + 1) // 4] for i in range(4))
    return [Sample(*map(median, zip(*part, strict=True))) for part in parts]


def under_load(samples: Sequence[Sample]) -> Iterator[Check]:
    _, early, _, late = quarters(samples)
    yield Check("memory, MiB", early.memory, late.memory, early.memory * (1 + MEMORY_SHARE))
    yield Check("tasks", early.tasks, late.tasks, early.tasks + COUNT_MARGIN)
    most = early.descriptors + COUNT_MARGIN
    yield Check("descriptors", early.descriptors, late.descriptors, most)


def at_rest(before: Sample, after: Sample) -> Iterator[Check]:
    """Without clients the counts are exact, so even one left behind shows."""
    yield Check("tasks at rest", before.tasks, after.tasks, before.tasks)
    yield Check("descriptors at rest", before.descriptors, after.descriptors, before.descriptors)
    yield Check("sources at rest", before.sources, after.sources, before.sources)
