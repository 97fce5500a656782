"""A TCP path that can lag, break, go dead without closing, or come to lead somewhere else."""

import asyncio
import contextlib
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from tests.harness.process import Server, free_ports, knock

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


class Relay:
    """Leads from `address` to the loopback port `target`, for the length of an `async with` block.

    The target sees each connection end as a killed client's does: with a reset, and no farewell.
    A small `receive_buffer` makes it feel soon that a dead path takes nothing.
    """

    address: str

    def __init__(self, target: int, *, receive_buffer: int | None = None) -> None:
        self.target = target
        self.delay: Callable[[], float] | None = None  # Seconds, for each piece in turn.
        self._receive_buffer = receive_buffer
        self._refusing = False
        self._live: set[asyncio.StreamWriter] = set()
        self._dead: set[asyncio.StreamWriter] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self.close()
        await asyncio.gather(*self._tasks)

    def cut(self) -> None:
        """Abort the open connections."""
        for ends in (self._live, self._dead):
            while ends:
                ends.pop().transport.abort()

    def close(self) -> None:
        """Cut, and take no more."""
        self._refusing = True
        self._server.close()
        self.cut()

    def die(self) -> None:
        """Carry nothing more on the open connections, ever. Drop new ones until `revive`."""
        self._refusing = True
        self._dead |= self._live
        self._live.clear()

    def revive(self) -> None:
        self._refusing = False

    def _accept(self, reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        if self._refusing:
            near.transport.abort()
            return
        self._live.add(near)
        self._tasks.add(task := asyncio.create_task(self._join(reader, near)))
        task.add_done_callback(self._tasks.discard)

    async def _join(self, near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        try:
            far_reader, far = await self._connect()
        except OSError:
            near.transport.abort()
            return
        if near not in self._live:  # It died or was cut meanwhile.
            near.transport.abort()
            far.transport.abort()
            return
        self._live.add(far)
        await asyncio.gather(self._copy(near_reader, far), self._copy(far_reader, near))

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        with contextlib.ExitStack() as on_failure:
            # asyncio turns Nagle's algorithm off only on a socket that names its protocol.
            far = on_failure.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
            far.setblocking(False)
            far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            if self._receive_buffer:
                far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, self._receive_buffer)
            await asyncio.get_running_loop().sock_connect(far, ("127.0.0.1", self.target))
            on_failure.pop_all()
        return await asyncio.open_connection(sock=far)

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                if self.delay:
                    await asyncio.sleep(self.delay())
                if writer not in self._live:
                    break
                writer.write(data)
                await writer.drain()
        if writer in self._live:  # A dead path does not carry even the end.
            writer.close()


class LedgerRelay(Server):
    """`muxd ledger` in a process of its own, without TLS."""

    def __init__(self, directory: Path, etcd_url: str) -> None:
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = f"--etcd-servers={etcd_url}", f"--listen={self.address}"
        super().__init__(
            [sys.executable, "-m", "muxd", "ledger", *flags],
            log_file=directory / "ledger.log",
            probe=lambda: knock(self.address),
            name="muxd ledger",
        )
