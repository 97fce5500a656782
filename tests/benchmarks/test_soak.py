"""The soak's rule, on made-up samples. `python -m benchmarks.soak --leak` tries it on real ones."""

import pytest

from benchmarks.soak.verdict import Sample, at_rest, under_load

LEVEL = Sample(memory=120, tasks=70, descriptors=40, sources=7, history=2e6)


def growing(checks):
    return [check.name for check in checks if not check.passed]


def test_warming_up_and_a_sawtooth_are_level():
    samples = [
        LEVEL._replace(memory=min(i, 120) + i % 50 / 5, tasks=70 + i % 30) for i in range(600)
    ]
    assert growing(under_load(samples)) == []


@pytest.mark.parametrize(
    ("field", "step", "name"),
    [
        ("memory", 0.01, "memory, MiB"),
        ("tasks", 0.05, "tasks"),
        ("descriptors", 0.05, "descriptors"),
    ],
)
def test_a_slow_climb_is_not(field, step, name):
    samples = [LEVEL._replace(**{field: getattr(LEVEL, field) + i * step}) for i in range(600)]
    assert growing(under_load(samples)) == [name]


@pytest.mark.parametrize("field", ["tasks", "descriptors", "sources"])
def test_one_left_behind_shows_at_rest(field):
    after = LEVEL._replace(**{field: getattr(LEVEL, field) + 1})
    assert growing(at_rest(LEVEL, after)) == [f"{field} at rest"]
