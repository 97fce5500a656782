"""One replica's way to etcd. It stands in for a `muxd.api.ledger.LedgerClient`."""

import asyncio
import contextlib

from muxd.aio.tasks import now
from muxd.api.ledger import Entries, Witness, entry_of
from muxd.api.upstream import UpstreamError
from tests.simulation.history import CUSTOM, RESOURCES, store_of
from tests.simulation.server import Link

# "misnamed" keeps Secrets where muxd does not expect them.
KINDS = ("sound", "wrong prefix", "another etcd", "misnamed")
_DIRECTORIES = {r: r for r in RESOURCES if store_of(r) == "etcd"} | {CUSTOM: "a.test/widgets"}


class Etcd:
    def __init__(self, link: Link, kind: str = "sound") -> None:
        self.kind = kind
        self.lagging_until = self.down_until = 0.0
        self.hidden: set[int] = set()  # Revisions that it leaves out, as a copy of etcd would.
        self._link, self._cluster = link, link.cluster
        self._offset = 5000 * (kind == "another etcd")
        self._directories = _DIRECTORIES | ({"secrets": "vault"} if kind == "misnamed" else {})
        self._news, self._cuts = asyncio.Event(), 0

    def wake(self) -> None:
        self._news.set()

    def cut(self) -> None:
        self._cuts += 1
        self.wake()

    async def revision(self) -> int:
        await self._travel()
        revision = self._cluster.revision("pods") + self._offset
        await self._travel()
        return revision

    async def holds(self, witness: Witness) -> bool:
        await self._travel()
        named = [r for r, name in self._directories.items() if name == witness.directory]
        if self.kind in ("wrong prefix", "another etcd"):
            return False
        if not named:
            return witness.directory == "namespaces"
        record = self._cluster.state(named[0], witness.at).get(witness.key)
        return record is not None and (record.uid, record.revision) == witness[2:4]

    async def watch(self, after: int, secret: bytes):
        cluster, cuts = self._cluster, self._cuts
        await self._travel()
        if after > cluster.revision("pods") + self._offset:
            raise UpstreamError("etcd has not reached that revision")
        after = max(after, cluster.compacted("pods"))
        yield Entries(after, after, [])
        while True:
            self._news.clear()
            if cuts != self._cuts:
                raise UpstreamError("the connection to etcd broke")
            through = cluster.revision("pods") + self._offset
            if through > after and now() >= self.lagging_until:
                yield Entries(after, through, self._entries(after, through, secret))
                after = through
            with contextlib.suppress(TimeoutError):
                left = self.lagging_until - now()
                async with asyncio.timeout(left + 0.001 if left > 0 else None):
                    await self._news.wait()
            await asyncio.sleep(self._link.random.choice((0.001, 0.003, 0.03)))

    def _entries(self, after: int, through: int, secret: bytes):
        if self.kind in ("wrong prefix", "another etcd"):
            return []
        return sorted(
            entry_of(write.revision, f"{directory}/{write.record.key}", secret)
            for resource, directory in self._directories.items()
            for write in self._cluster.writes(resource)
            if after < write.revision <= through and write.revision not in self.hidden
        )

    async def _travel(self) -> None:
        cuts = self._cuts
        await asyncio.sleep(self._link.random.choice((0.001, 0.002, 0.02)))
        if now() < self.down_until or cuts != self._cuts:
            raise UpstreamError("cannot reach etcd")
