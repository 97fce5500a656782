"""The gRPC listener, with the standard health and reflection services."""

import asyncio
import contextlib
import urllib.parse
from collections.abc import AsyncIterator
from dataclasses import replace

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from muxd import listen
from muxd.config import Address
from muxd.hub import Hub
from muxd.rpc.service import SERVICE_NAME, Service
from muxd.views import Views

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or two daemons would share one port unnoticed.
    ("grpc.max_receive_message_length", 32 << 20),  # For the results of a view's worker.
    # Free the streams of a peer that has gone without closing, and let clients do the same.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


@contextlib.asynccontextmanager
async def serve(hub: Hub, views: Views, address: Address) -> AsyncIterator[Address]:
    server = grpc.aio.server(handlers=[Service(hub, views).handler()], options=_OPTIONS)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)

    async def report(status: int) -> None:
        for name in ("", SERVICE_NAME):
            await checks.set(name, status)

    async def report_when_ready() -> None:
        await hub.ready.wait()
        await report(health_pb2.HealthCheckResponse.SERVING)

    address = _bind(server, address)
    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    reporting = asyncio.create_task(report_when_ready())
    await server.start()
    try:
        yield address
    finally:
        reporting.cancel()
        await checks.enter_graceful_shutdown()
        hub.drain()
        await server.stop(grace=1)


def _bind(server: grpc.aio.Server, address: Address) -> Address:
    # gRPC does not say why it cannot bind, and replaces a Unix socket that is in use.
    with listen.bind(address, "gRPC") as probe:
        found = replace(listen.address_of(probe), port=address.port)
    try:
        if found.path:
            server.add_insecure_port(f"unix:{urllib.parse.quote(found.path)}")
            return found
        return replace(found, port=server.add_insecure_port(str(found)))
    except RuntimeError:
        raise listen.StartError(f"cannot listen for gRPC on {address}") from None
