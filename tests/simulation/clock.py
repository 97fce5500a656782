"""An event loop without I/O, whose time jumps to the next timer."""

import asyncio
import functools
import random

START = 1000.0
# Far more turns than any real burst of work takes.
_MOST_TURNS = 20_000


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self._selector = self
        self._now = START
        self._turns = 0
        self.cost = 0.0  # Of each look at the clock, which makes work seem slow.

    def time(self):
        self._now += self.cost
        return self._now

    def select(self, timeout):
        assert timeout is not None, "live: every task is waiting for another"
        self._now += timeout + 1e-7  # Or a delay too small for a float would never end.
        self._turns = 0 if timeout else self._turns + 1
        assert self._turns != _MOST_TURNS, "live: the loop is spinning"
        return ()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


def run(main, seed=0):
    """muxd takes its jitter from `random`, so that is seeded meanwhile."""
    state = random.getstate()
    random.seed(seed)
    try:
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(main)
    finally:
        random.setstate(state)


def virtual(test):
    """Makes an async test run on virtual time."""

    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        run(test(*args, **kwargs))

    return wrapper


def hasten(patch):
    """Make the running loop, which has sockets, pass idle time fifty times as fast.

    Returns a function that moves its clock on at once.
    """
    loop, skipped = asyncio.get_running_loop(), 0.0
    time, select = loop.time, loop._selector.select

    def skip(seconds):
        nonlocal skipped
        skipped += seconds

    def hastily(timeout):
        if not timeout:
            return select(timeout)
        step = min(timeout, 0.5)
        return select(step / 50) or skip(step * 49 / 50) or []

    patch.setattr(loop, "time", lambda: time() + skipped)
    patch.setattr(loop._selector, "select", hastily)
    return skip
