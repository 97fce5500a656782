"""A TCP path that can go dead without closing, or come to lead somewhere else."""

import asyncio
import contextlib
import socket


def port_of(sim):
    return int(sim.url.rpartition(":")[2])


class Link:
    def __init__(self, port):
        self.port = port
        self._dead = False
        self._transports = []
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def die(self):
        """Carry nothing more on the open connections, ever. Drop new ones until `revive`."""
        self._dead = True
        for transport in self._transports:
            transport.pause_reading()

    def revive(self):
        self._dead = False

    def cut(self):
        for transport in self._transports:
            transport.abort()
        self._transports.clear()

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self._transports.append(writer.transport)
        far = socket.socket()
        far.setblocking(False)
        far.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)  # So that it soon fills.
        try:
            await asyncio.get_running_loop().sock_connect(far, ("127.0.0.1", self.port))
            far_reader, far_writer = await asyncio.open_connection(sock=far)
        except OSError:
            far.close()
            writer.transport.abort()
            return
        self._transports.append(far_writer.transport)
        if self._dead or writer.is_closing():
            writer.transport.abort()
            far_writer.transport.abort()
        await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))


async def _pump(reader, writer):
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
    writer.close()
