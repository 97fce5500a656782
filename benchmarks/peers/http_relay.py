"""A bare aiohttp server, which copies one watch's bytes to every connection."""

import argparse
import asyncio
import socket
import ssl
import time
from typing import NoReturn

import uvloop
from aiohttp import web

from benchmarks.peers import upstream

# Events that come closer together than this share a write. At 20 a second, none do.
_COALESCE = 0.04
_watchers: set[asyncio.Transport] = set()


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
    await asyncio.get_running_loop().create_server(
        server, "127.0.0.1", options.port, ssl=tls, backlog=socket.SOMAXCONN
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
    uvloop.run(main(parser.parse_args()))
