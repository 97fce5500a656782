"""Copies one watch's bytes to every connection, as an aiohttp server or a bare protocol."""

import argparse
import asyncio
import socket
import ssl
import time
from typing import NoReturn, cast

import uvloop
from aiohttp import web

from benchmarks.peers import upstream

# Events that come closer together than this share a write. At 20 a second, none do.
_COALESCE = 0.04
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
_watchers: set[asyncio.Transport] = set()


class BareWatcher(asyncio.Protocol):
    """The least that Python can do for a watcher: it does not even parse the request."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._transport not in _watchers:
            _watchers.add(self._transport)
            self._transport.write(_HEAD)

    def connection_lost(self, exc: Exception | None) -> None:
        _watchers.discard(self._transport)


async def watch(request: web.BaseRequest) -> NoReturn:
    """aiohttp reads the request and sends the headers. Events go straight to the socket."""
    await web.StreamResponse(headers={"Content-Type": "application/json"}).prepare(request)
    assert request.transport
    _watchers.add(transport := request.transport)
    try:
        while True:
            await asyncio.Future()  # Cancelled when the client leaves.
    finally:
        _watchers.remove(transport)


async def main(options: argparse.Namespace) -> None:
    tls = None
    if options.key_pair:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*options.key_pair)
    server = web.Server(watch, handler_cancellation=True, access_log=None)
    protocol = BareWatcher if options.bare else server
    await asyncio.get_running_loop().create_server(
        protocol, "127.0.0.1", options.port, ssl=tls, backlog=socket.SOMAXCONN
    )
    async for lines in upstream.batches(options.watch, options.ca_file):
        began, chunk = time.monotonic(), b"%x\r\n%b\r\n" % (len(lines), lines)
        for transport in _watchers:
            if not transport.is_closing():
                transport.write(chunk)
        await asyncio.sleep(began + _COALESCE - time.monotonic())


if __name__ == "__main__":
    parser = upstream.parser(__doc__)
    parser.add_argument("--key-pair", nargs=2, metavar=("CERTIFICATE", "KEY"))
    parser.add_argument("--bare", action="store_true", help="serve without aiohttp")
    uvloop.run(main(parser.parse_args()))
