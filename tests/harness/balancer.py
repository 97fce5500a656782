"""A TCP load balancer, such as stands in front of most clusters' API servers."""

import asyncio
import contextlib
import itertools
from collections import Counter
from typing import Self


class Balancer:
    """Gives each connection to the next of its loopback `targets`, inside an `async with` block.

    One that carries no data either way for `idle` seconds is closed. As in HAProxy, TCP's
    keepalives do not count.
    """

    address: str

    def __init__(self, *targets: str, idle: float | None = None) -> None:
        self.connections: Counter[str] = Counter()  # By target.
        self.cuts = 0
        self.route(*targets)
        self._idle = idle
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def route(self, *targets: str) -> None:
        """For connections from now on."""
        self._targets = itertools.cycle(targets)

    def _accept(self, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        self._tasks.add(task := asyncio.create_task(self._join(reader, near)))
        task.add_done_callback(self._tasks.discard)

    async def _join(self, near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        target = next(self._targets)
        self.connections[target] += 1
        port = int(target.rpartition(":")[2])
        with contextlib.closing(near), contextlib.suppress(OSError):
            far_reader, far = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(far):
                try:
                    async with asyncio.timeout(self._idle) as silence:
                        await asyncio.gather(
                            self._copy(near_reader, far, silence),
                            self._copy(far_reader, near, silence),
                        )
                except TimeoutError:
                    self.cuts += 1

    async def _copy(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, silence: asyncio.Timeout
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while (data := await reader.read(1 << 16)) and not silence.expired():
                if self._idle:
                    silence.reschedule(asyncio.get_running_loop().time() + self._idle)
                writer.write(data)
                await writer.drain()
