"""Views' workers in a process of their own, as beside a real daemon."""

import asyncio
import contextlib
import multiprocessing
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from benchmarks.case import Invalid
from benchmarks.rig.daemon import Daemon
from muxd_client import EventType
from muxd_client.views import Manifest, ViewDefinition, Worker
from tests.harness.process import PATIENCE

# Definitions that cannot be pickled are given by a function that can.
Views: TypeAlias = Sequence[ViewDefinition] | Callable[[], Sequence[ViewDefinition]]


def fail(primary: Manifest, error: str) -> list[Manifest]:
    """An `on_error` for functions that should never need one."""
    raise Invalid(error)


@contextlib.contextmanager
def working(muxd: Daemon, views: Views) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")  # gRPC does not survive a plain fork.
    process = context.Process(target=_work, args=(muxd.grpc.address, views))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


async def built(muxd: Daemon, *views: ViewDefinition) -> None:
    async with asyncio.timeout(PATIENCE):
        for view in views:
            async with muxd.client.watch(view.name) as watch:
                while (await anext(watch)).type is not EventType.SYNCED:
                    pass


def _work(address: str, views: Views) -> None:
    threads = []
    for view in views() if callable(views) else views:
        threads.append(threading.Thread(target=Worker(address, view).run))
        threads[-1].start()
    for thread in threads:
        thread.join()
