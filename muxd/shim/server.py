"""The HTTP listener."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from muxd import listen
from muxd.config import Address
from muxd.hub import Hub


@contextlib.asynccontextmanager
async def serve(hub: Hub, address: Address) -> AsyncIterator[Address]:
    async def livez(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(_: web.Request) -> web.Response:
        if hub.ready.is_set():
            return web.Response(text="ok")
        return web.Response(status=503, text="the configured sources have not synced")

    app = web.Application()
    app.add_routes([web.get("/livez", livez), web.get("/readyz", readyz)])
    listener = listen.bind(address, "HTTP")
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield listen.address_of(listener)
    finally:
        await runner.cleanup()
        if address.path:
            Path(address.path).unlink(missing_ok=True)
