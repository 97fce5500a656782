"""A connection whose arrivals and departure take turns, since a crowd's all come in one poll."""

from functools import partial
from typing import Any

from aiohttp import web

from muxd.aio.slices import Share


class Connection(web.RequestHandler):
    __slots__ = ("_held", "_share")

    def __init__(self, server: web.Server, share: Share, **options: Any) -> None:
        super().__init__(server, **options)
        self._share, self._held = share, b""

    def data_received(self, data: bytes) -> None:
        if data and not self._held:
            self._held = data
            self._share.soon(self._feed)
        else:  # Holding more would defeat aiohttp's flow control.
            self._held += data
            self._feed()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._share.soon(partial(super().connection_lost, exc))

    def _feed(self) -> None:
        data, self._held = self._held, b""
        super().data_received(data)
