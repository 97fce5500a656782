"""A loopback port that can stop answering and start again, without changing its number."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

_HOST = "127.0.0.1"


class Listener:
    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._server = web.Server(
            handle,
            handler_cancellation=True,  # a watch must end when its client leaves
            access_log=None,
            max_line_size=1 << 20,  # selectors make long URLs
        )
        self._socket = _bind(0)
        self._port: int = self._socket.getsockname()[1]
        self._connecting: set[asyncio.Task[object]] = set()
        self.url = f"http://{_HOST}:{self._port}"

    def listen(self) -> None:
        self._socket.listen(1024)
        self._loop.add_reader(self._socket.fileno(), self._accept)

    def refuse(self) -> None:
        """Refuse new connections. A bound socket that does not listen keeps the port ours."""
        self._close_socket()
        self._socket = _bind(self._port)

    def abort_connections(self) -> None:
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()

    async def close(self) -> None:
        self._close_socket()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        self.abort_connections()
        await self._server.shutdown(timeout=1)

    def _accept(self) -> None:
        try:
            connection, _ = self._socket.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        task = asyncio.create_task(self._loop.connect_accepted_socket(self._server, connection))
        self._connecting.add(task)
        task.add_done_callback(self._connecting.discard)

    def _close_socket(self) -> None:
        self._loop.remove_reader(self._socket.fileno())
        self._socket.close()


def _bind(port: int) -> socket.socket:
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.setblocking(False)
    bound.bind((_HOST, port))
    return bound
