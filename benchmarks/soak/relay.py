"""A connection that ends as a killed client's does: with a reset, and no farewell."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import AsyncIterator, Callable


@contextlib.asynccontextmanager
async def relay(port: int) -> AsyncIterator[tuple[int, Callable[[], None]]]:
    """Yield a port that leads to the given one, and the function that cuts it for good."""
    ends: list[asyncio.StreamWriter] = []

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def join(near_reader: asyncio.StreamReader, near: asyncio.StreamWriter) -> None:
        ends.append(near)
        far_reader, far = await asyncio.open_connection("127.0.0.1", port)
        linger = struct.pack("ii", 1, 0)
        far.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        ends.append(far)
        await asyncio.gather(copy(near_reader, far), copy(far_reader, near))

    def cut() -> None:
        server.close()
        for end in ends:
            end.transport.abort()

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1], cut
    finally:
        cut()
