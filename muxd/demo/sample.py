"""A sample cluster that keeps changing, in bounded memory."""

import asyncio
import itertools
from typing import NoReturn

from muxd.demo.stage import write_monitor, write_release
from muxd.sim import Simulator

_APPS = ("shop", "blog", "search")
_PODS = 3


def populate(sim: Simulator) -> None:
    for app in _APPS:
        write_release(sim.cluster, app, version=1)
        write_monitor(sim.cluster, app, ready=_PODS)


async def keep_changing(sim: Simulator, *, pause: float = 0.7) -> NoReturn:
    """Roll out a new version of each application in turn."""
    versions = itertools.count(2)
    while True:
        version = next(versions)
        for app in _APPS:
            sim.cluster.apply("configmaps", app, labels={"app": app}, data={"tag": f"v{version}"})
            write_release(sim.cluster, app, version=version)
            for ready in range(1, _PODS + 1):
                await asyncio.sleep(pause)
                write_monitor(sim.cluster, app, ready=ready)
            await asyncio.sleep(pause)
        # Without the bookmark, a watch reopened from its last event would find that compacted.
        sim.faults.bookmark()
        sim.cluster.compact(forget=True)
