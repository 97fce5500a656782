"""What each HTTP listener serves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from muxd.auth import Certificate, Gate
from muxd.config import Address, Config
from muxd.hub import Hub
from muxd.listen import Listener
from muxd.shim.forward import Forwarder
from muxd.shim.handler import Handler
from muxd.shim.server import listening

_PROBES = ("/livez", "/readyz", "/healthz")


@contextlib.asynccontextmanager
async def serve(
    hub: Hub,
    gate: Gate,
    metrics: Callable[[], bytes],
    certificate: Certificate | None,
    config: Config,
) -> AsyncIterator[Listener]:
    """Probes for anyone, and the Kubernetes API and metrics for those who are admitted."""
    forwarder = Forwarder(hub, config)
    kubernetes = Handler(hub, gate, forwarder, lambda: _metrics(metrics), config)

    def route(request: web.BaseRequest) -> Awaitable[web.StreamResponse]:
        return _probe(hub, request) if _path(request) in _PROBES else kubernetes(request)

    async def remember_discovery() -> None:
        await hub.ready.wait()
        for resource in hub.configured_resources():
            forwarder.remember(resource)

    remembering = asyncio.create_task(remember_discovery())
    tls = certificate.context if certificate else None
    try:
        async with listening(route, config.http_listen, "HTTP", tls, config) as listener:
            yield listener
    finally:
        remembering.cancel()
        await forwarder.close()


def serve_admin(
    hub: Hub, metrics: Callable[[], bytes], address: Address, config: Config
) -> contextlib.AbstractAsyncContextManager[Listener]:
    """Only probes and metrics, for anyone, without TLS."""

    async def route(request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/metrics":
            return _metrics(metrics)
        if _path(request) in _PROBES:
            return await _probe(hub, request)
        return web.Response(status=404, text="not found")

    return listening(route, address, "probes and metrics", None, config)


def _path(request: web.BaseRequest) -> str:
    return request.raw_path.partition("?")[0]


async def _probe(hub: Hub, request: web.BaseRequest) -> web.Response:
    if _path(request) == "/readyz" and not hub.is_ready:
        why = "muxd is stopping" if hub.ready.is_set() else "the configured sources have not synced"
        return web.Response(status=503, text=why)
    return web.Response(text="ok")


def _metrics(render: Callable[[], bytes]) -> web.Response:
    return web.Response(body=render(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
