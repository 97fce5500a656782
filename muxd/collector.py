"""When the garbage collector looks at everything. Every watcher waits while it does."""

import asyncio
import gc
import time
from typing import NoReturn

_LEAST_SECONDS = 30.0
_REST_PER_SECOND = 5000  # After a collection of 20 ms, the next comes in 100 s.
# Each task stands for dozens of objects. With more, the pause would cost more than it frees.
_MOST_TASKS = 1000


async def run() -> NoReturn:
    """Call this once the daemon has started, in a process that does nothing else."""
    gc.collect()
    gc.freeze()  # Visiting the modules would take a tenth of a second each time.
    took = 0.0
    while True:
        # Ended calls and connections leave cycles. Python counts them as a few small objects, and
        # would put off collecting them for minutes, unaware of the buffers that they hold.
        await asyncio.sleep(max(_LEAST_SECONDS, took * _REST_PER_SECOND))
        if len(asyncio.all_tasks()) <= _MOST_TASKS:
            began = time.thread_time()
            gc.collect()
            took = time.thread_time() - began
