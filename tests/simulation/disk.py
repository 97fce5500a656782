"""One replica's state directory: the real database, in memory, behind a cache that can be lost."""

import asyncio

from muxd.aio.tasks import now
from muxd.api.store import DiskError
from muxd.core.journal import Batch, Saved
from muxd.store.database import Database

_CACHED = 6


class Disk:
    directory, authority, found, size = "the disk", b"", "", 0

    def __init__(self, database: Database | None = None) -> None:
        self.database = database or Database(":memory:")
        self.full_until = 0.0
        self.batches = 0
        self._cached: list[Batch] | None = []

    def clock(self) -> float:
        return 1e9 + now()

    def read(self) -> Saved:
        return self.database.read()

    async def write(self, batch: Batch) -> None:
        await asyncio.sleep(0.003)
        if now() < self.full_until:
            raise DiskError("database or disk is full")
        if self._cached is not None:
            self.batches += 1
            self._cached.append(batch)
            if len(self._cached) > _CACHED:
                self.database.write(self._cached.pop(0))

    def reboot(self, lost: int = 0) -> "Disk":
        """For the next process, without the last writes. This one's go nowhere from now on."""
        cached, self._cached = self._cached, None
        for batch in cached[: max(0, len(cached) - lost)]:
            self.database.write(batch)
        return Disk(self.database)
