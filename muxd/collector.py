"""Freeing memory without keeping everyone waiting, in a process that is only the daemon."""

import asyncio
import gc
import sys
import time
from typing import NoReturn

from muxd.aio.census import Census
from muxd.aio.slices import Share
from muxd.api.work import LITTER

_SWEEP_SECONDS = 0.25
_LEAST_SECONDS = 30.0
_REST_PER_SECOND = 5000  # After a full collection of 20 ms, the next comes in 100 s at the soonest.
_SECONDS_PER_TASK = 0.00002  # Each stands for dozens of objects.
_BRIEF_SECONDS = 0.02
_GROWTH = 1.25


async def run(share: Share) -> NoReturn:
    """Call this once the daemon has started."""
    gc.collect()
    gc.freeze()  # Visiting the modules would take a tenth of a second each time.
    # Python would visit every watcher each time that their number grows by a quarter.
    gc.set_threshold(*gc.get_threshold()[:2], 2**31 - 1)
    LITTER.is_collected = True
    schedule, tasks = Schedule(time.monotonic(), sys.getallocatedblocks()), Census.of_loop()
    while True:
        for _ in range(round(_LEAST_SECONDS / _SWEEP_SECONDS)):
            await asyncio.sleep(_SWEEP_SECONDS)
            for _ in LITTER.free():
                await share.hurry()  # As bulk work, it could fall behind those who make it.
        if schedule.is_due(time.monotonic(), tasks.unfinished, sys.getallocatedblocks()):
            began = time.thread_time()
            gc.collect()
            took = time.thread_time() - began
            schedule = Schedule(time.monotonic(), sys.getallocatedblocks(), took)


class Schedule:
    """When to look at everything, which cannot be done in slices.

    Failed gRPC calls leave cycles: a few small objects, which may hold large buffers.
    """

    def __init__(self, last: float, blocks: int, took: float = 0) -> None:
        self._last, self._blocks, self._took = last, blocks, took

    def is_due(self, now: float, tasks: int, blocks: int) -> bool:
        pause = tasks * _SECONDS_PER_TASK
        worthwhile = pause <= _BRIEF_SECONDS or blocks > self._blocks * _GROWTH
        return worthwhile and now >= self._last + max(pause, self._took) * _REST_PER_SECOND
