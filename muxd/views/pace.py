"""When a view's work runs: a small update as live work, and anything larger as bulk."""

import heapq
from collections.abc import Iterable, Iterator
from typing import TypeVar

from muxd.aio.slices import Share, stopwatch
from muxd.api.work import Work, pieces

_T = TypeVar("_T")
_FEW = 32
_RUN = 1024


async def paced(share: Share, work: Work[_T], tasks: int = 0) -> _T:
    """Work for a few of the worker's tasks is live, until it turns out to be long."""
    if tasks > _FEW:
        await share.pause()
    else:
        await share.hurry()
        overdue = stopwatch()
        try:
            while not overdue():
                next(work)
        except StopIteration as done:
            result: _T = done.value
            return result
    return await share.run(work)


def in_order(keys: Iterable[str]) -> Work[Iterator[str]]:
    """Sorts runs of them. Merging those is left to whoever takes the keys."""
    runs = []
    for run in pieces(keys, _RUN):
        runs.append(sorted(run))
        yield
    return iter(runs[0]) if len(runs) == 1 else iter(heapq.merge(*runs))
