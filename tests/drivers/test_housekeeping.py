"""Freeing memory in slices, when to collect, and the measure of the loop's lag."""

import asyncio
import weakref

import pytest

from muxd.aio.lag import Lag
from muxd.api.work import LITTER, BigDict, BigList
from muxd.collector import Schedule
from tests.simulation.clock import virtual


class Thing: ...


@pytest.mark.parametrize("hold", [BigList, lambda things: BigDict(enumerate(things))])
def test_a_large_container_is_freed_a_little_at_a_time(hold, monkeypatch):
    monkeypatch.setattr(LITTER, "is_collected", True)
    things = [Thing() for _ in range(10_000)]
    alive, container = weakref.WeakSet(things), hold(things)
    del things, container
    left = [len(alive), *(len(alive) for _ in LITTER.free())]
    assert (left[:2], left[-1]) == ([10_000, 9744], 0)
    assert not list(LITTER.free())


@pytest.mark.parametrize(
    ("seconds", "tasks", "blocks", "due"),
    [
        (30, 100, 1000, True),
        (3600, 15_000, 1200, False),
        (600, 15_000, 2000, False),
        (3600, 15_000, 2000, True),
    ],
)
def test_a_long_collection_waits_for_time_and_for_growth(seconds, tasks, blocks, due):
    assert Schedule(0, 1000).is_due(seconds, tasks, blocks) is due


@virtual
async def test_a_stall_shows_in_the_lag_for_a_minute():
    lag, loop = Lag(), asyncio.get_running_loop()
    measuring = asyncio.ensure_future(lag.measure())
    await asyncio.sleep(1)
    assert lag.worst < 0.001
    loop._now += 2
    await asyncio.sleep(59)
    assert 1.9 <= lag.worst <= 2.001
    await asyncio.sleep(2)
    assert lag.worst < 0.001
    measuring.cancel()
