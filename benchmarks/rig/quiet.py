"""A busy resource beside a quiet one, so that every event in revision order needs a proof."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from benchmarks.case import Invalid, Run
from benchmarks.rig.cluster import Cluster
from benchmarks.rig.daemon import Daemon, serving
from muxd_client import AsyncWatch, EventType, Selection
from tests.harness.api import Api, revision_of
from tests.harness.process import PATIENCE, Process

BUSY, QUIET, UNWATCHED = "configmaps", "pods", "serviceaccounts"

# Revisions, each with the time at which it was seen, in that order.
Timeline = list[tuple[int, float]]


class Scene:
    def __init__(self, api: Api, apiserver: Process, muxd: Daemon, quiet: int) -> None:
        self.api = api
        self.apiserver = apiserver
        self.muxd = muxd
        self._quiet = quiet
        self._counts = itertools.count()

    async def subscribe(self) -> tuple[AsyncWatch, int]:
        """To both resources. Reads past the snapshot, and returns its revision too."""
        watch, seen = self.muxd.client.watch(Selection(BUSY, namespaces="default"), QUIET), 0
        async with asyncio.timeout(PATIENCE):
            while (event := await anext(watch)).type is not EventType.SYNCED:
                seen += event.type is EventType.ADDED and event.resource == QUIET
        if seen != self._quiet:
            raise Invalid(f"the snapshot has {seen} quiet objects, not {self._quiet}")
        return watch, event.revision

    async def write(self) -> tuple[int, float]:
        """Returns the watched revision, and when it was sent."""
        change = {"metadata": {"labels": {"count": str(next(self._counts))}}}
        # This takes a revision that muxd never sees, so only a proof can release the next.
        await self.api.patch(UNWATCHED, "counter", change)
        sent = time.monotonic()
        return revision_of(await self.api.patch(BUSY, "counter", change)), sent

    async def proof_requests(self) -> int:
        sources = (await self.muxd.client.status()).sources
        return sum(sum(source.proofs.values()) for source in sources)


@contextlib.asynccontextmanager
async def scene(
    run: Run, quiet: int, *, etcd: Literal["3.6", "3.4"] = "3.6", proofs: str = "all"
) -> AsyncIterator[Scene]:
    with Cluster(etcd=etcd) as cluster:
        async with cluster.api() as api:
            await cluster.add_pods(api, quiet)
            for resource in BUSY, UNWATCHED:
                await api.apply(resource, "counter")
            async with serving(run, cluster.kubeconfig, proofs=proofs) as muxd:
                yield Scene(api, cluster.endpoint.server, muxd, quiet)


def uneven_gaps() -> Iterator[float]:
    """Log-uniform from 1 to 250 ms, so that writes cannot fall into step with proofs."""
    chance = random.Random(0)
    while True:
        yield 0.001 * 250 ** chance.random()


async def changes(watch: AsyncWatch) -> AsyncIterator[int]:
    async for event in watch:
        if event.type is EventType.MODIFIED:
            yield event.revision
        elif event.type not in (EventType.BOOKMARK, EventType.STATUS):
            raise Invalid(f"muxd sent {event}")


async def record(revisions: AsyncIterator[int], count: int) -> Timeline:
    arrivals: Timeline = []
    try:
        while len(arrivals) < count:
            async with asyncio.timeout(30):
                arrivals.append((await anext(revisions), time.monotonic()))
    except (TimeoutError, StopAsyncIteration):
        raise Invalid(f"a watch stopped after {len(arrivals)} of {count} events") from None
    return arrivals


def delays(earlier: Timeline, later: Timeline) -> list[float]:
    if [revision for revision, _ in earlier] != [revision for revision, _ in later]:
        raise Invalid("events were lost, repeated or reordered")
    return [end - start for (_, start), (_, end) in zip(earlier, later, strict=True)]
