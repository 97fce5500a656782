"""The HTTP listener: probes for anyone, and the Kubernetes API behind them."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from muxd import listen
from muxd.config import Address, Config
from muxd.core.selectors import MAX_SELECTOR_BYTES
from muxd.hub import Hub
from muxd.shim.forward import Forwarder
from muxd.shim.handler import Handler

log = logging.getLogger(__name__)
# aiohttp would log a traceback for each request that is not HTTP.
_MALFORMED = (HttpProcessingError, web.RequestPayloadError)
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _MALFORMED)))

# A little over kube-apiserver's own limit, so that its refusal is the one that users see.
_MAX_BODY_BYTES = 4 << 20
# Room for both selectors at their longest, with every byte escaped.
_MAX_URL_BYTES = 8 * MAX_SELECTOR_BYTES


@contextlib.asynccontextmanager
async def serve(hub: Hub, config: Config) -> AsyncIterator[Address]:
    forwarder = Forwarder(hub, config.write_timeout)
    kubernetes = Handler(hub, forwarder, config)
    loop = asyncio.get_running_loop()

    async def route(request: web.BaseRequest) -> web.StreamResponse:
        path = request.raw_path.partition("?")[0]
        if path == "/readyz" and not hub.ready.is_set():
            return web.Response(status=503, text="the configured sources have not synced")
        if path in ("/livez", "/readyz", "/healthz"):
            return web.Response(text="ok")
        return await kubernetes(request)

    async def remember_discovery() -> None:
        await hub.ready.wait()
        for resource in hub.configured_resources():
            forwarder.remember(resource)

    listener = listen.bind(config.http_listen, "HTTP")
    server = web.Server(
        route,
        request_factory=partial(web.BaseRequest, loop=loop, client_max_size=_MAX_BODY_BYTES),
        handler_cancellation=True,  # Or a watch would outlive its connection.
        access_log=None,
        logger=log,
        max_line_size=_MAX_URL_BYTES,
        max_field_size=_MAX_URL_BYTES,
    )
    runner = web.ServerRunner(server, shutdown_timeout=0.5)
    await runner.setup()
    remembering = asyncio.create_task(remember_discovery())
    try:
        await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
        yield listen.address_of(listener)
    finally:
        remembering.cancel()
        await runner.cleanup()
        await forwarder.close()
        if config.http_listen.path:
            Path(config.http_listen.path).unlink(missing_ok=True)
