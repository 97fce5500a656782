"""What all the sources of one cluster share."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator

from muxd.aio.dispatch import Dispatcher
from muxd.aio.tasks import FreshRead, Supervisor
from muxd.api.errors import Unavailable
from muxd.api.upstream import UpstreamError
from muxd.config import Config
from muxd.core import ask
from muxd.core.cache import HistoryBudget
from muxd.core.cluster import Cluster
from muxd.core.machine import RateLimit, Rules
from muxd.kube.client import Client
from muxd.kube.discovery import Discovery
from muxd.kube.forwarding import Forwarding
from muxd.sources.executor import Executor, drive

_UPSTREAM_SECONDS = 8.0


class ClusterSession:
    def __init__(self, client: Client, config: Config, tasks: Supervisor) -> None:
        self.client, self.config, self.tasks = client, config, tasks
        self.discovery = Discovery(client, tasks)
        self.executor = Executor(client, self.discovery)
        self.forwarding = Forwarding(client, config.unreachable_after, tasks)
        self.dispatcher = Dispatcher()
        self.history = HistoryBudget(config.history_bytes)
        self.rules = Rules(
            chance=random.random,
            rate=RateLimit(config.proof_rate),
            lists=config.proofs == "all",
            watch_timeout=config.watch_timeout,
            resync_interval=config.resync_interval,
            max_stale=config.max_stale,
            max_backfills=config.max_backfills,
            backfill_bytes=config.history_bytes // 2,
        )
        self.cluster = Cluster(self.rules)
        self._read_uid = FreshRead(self._identify, tasks, UpstreamError)
        tasks.keep(lambda: drive(self.cluster, lambda *_: self._read_uid()), "cluster identity")

    async def identify(self) -> None:
        """Before a request is served. Once the UID is known, an outage does not stop that."""
        if self.cluster.unchecked:
            try:
                await self._read_uid()
            except UpstreamError:
                if not self.cluster.uid:
                    raise
                self.cluster.doubt(broken=True)

    async def _identify(self) -> ask.Done:
        self.cluster.identified(await self.discovery.cluster_id())
        return ask.Done()


@contextlib.asynccontextmanager
async def asking_upstream() -> AsyncIterator[None]:
    """Around requests that a caller is waiting for: they fail as Unavailable, and never hang."""
    try:
        async with asyncio.timeout(_UPSTREAM_SECONDS):
            yield
    except UpstreamError as error:
        raise Unavailable(str(error)) from None
    except TimeoutError:
        raise Unavailable(f"the API server did not answer in {_UPSTREAM_SECONDS:g}s") from None
