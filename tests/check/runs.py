"""Running the checker. A run is mostly waiting, so tests start many at once."""

import asyncio
import contextlib
import itertools
import json

from muxd.check import Pace, check

# Patience is counted in turns of the event loop, which a server in the same loop shares.
BRISK = Pace(limit=150, patience=4, listen=2)
# A server in another process may be kept waiting for a CPU. A correct one does not use this up.
TOLERANT = Pace(limit=150, patience=60, listen=2)

CONFIGMAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "v"}}


async def run(resource, kubeconfig, *, manifest=None, pace=BRISK, **options):
    path = None
    if manifest:
        path = kubeconfig.with_name(f"{kubeconfig.name}-{resource}.json")
        path.write_text(json.dumps(manifest))
    leftovers = []
    report = await check(
        resource,
        kubeconfig=kubeconfig,
        write=path,
        pace=pace,
        on_leftover=leftovers.append,
        **options,
    )
    assert not leftovers
    return report


async def together(runs):
    """Await a dict's values at once."""
    return dict(zip(runs, await asyncio.gather(*runs.values()), strict=True))


def named(report, status):
    return {result.name for result in report.checks if result.status == status}


def populate(cluster):
    """A history with every kind of change, in which time's order is not that of names."""
    for name in "dcbae":
        cluster.apply("configmaps", name, data={"n": "0"})
    cluster.apply("secrets", "other")
    for name in "cadb":
        cluster.apply("configmaps", name, data={"n": "1"})
    cluster.delete("configmaps", "e")
    cluster.apply("secrets", "other")


@contextlib.asynccontextmanager
async def busy(apply, delete):
    """Keep creating, changing and deleting objects, whose names come back."""

    async def write():
        for n in itertools.count():
            await apply(f"busy-{n % 5}", str(n))
            if n >= 2 and n % 3 == 0:
                await delete(f"busy-{(n - 1) % 5}")
            await asyncio.sleep(0.1)

    task = asyncio.create_task(write())
    try:
        yield
        assert not task.done(), task.exception()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def busy_in(cluster):
    async def apply(name, value):
        cluster.apply("configmaps", name, data={"n": value})

    async def delete(name):
        cluster.delete("configmaps", name)

    return busy(apply, delete)
