"""The gRPC listener, with the standard health and reflection services."""

import asyncio
import contextlib
import logging
import urllib.parse
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from muxd import listen
from muxd.aio.tasks import Supervisor
from muxd.auth import Certificate, Gate
from muxd.config import Address, Config
from muxd.hub import Hub
from muxd.rpc.service import SERVICE_NAME, Service
from muxd.views import Views

# grpcio would log a traceback for each client that leaves while its answer is being sent.
_LEFT = (grpc.aio.InternalError, asyncio.CancelledError)
logging.getLogger("grpc._cython.cygrpc").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], _LEFT))
)

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or two daemons would share one port unnoticed.
    # Free the streams of a peer that has gone without closing, and let clients do the same. The
    # pings also keep a quiet stream open through a proxy that allows 20 s of silence.
    ("grpc.keepalive_time_ms", 15_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),  # The one that recent versions go by.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)


@contextlib.asynccontextmanager
async def serve(
    hub: Hub, gate: Gate, views: Views, tls: Certificate | None, config: Config, tasks: Supervisor
) -> AsyncIterator[listen.Listener]:
    # A view's worker sends large results. Other calls are held to their limit one by one.
    largest = 32 << 20 if config.auth == "none" else config.max_request_bytes + 1024
    options = (
        *_OPTIONS,
        ("grpc.max_receive_message_length", largest),
        ("grpc.server_handshake_timeout_ms", int(config.request_timeout * 1000)),
    )
    service = Service(hub, gate, views, config, tasks)
    server = grpc.aio.server(handlers=[service.handler()], options=options)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)

    async def report(status: int) -> None:
        for name in ("", SERVICE_NAME):
            await checks.set(name, status)

    async def report_readiness() -> None:
        await hub.ready.wait()
        await report(health_pb2.HealthCheckResponse.SERVING)
        await hub.stopping.wait()
        await checks.enter_graceful_shutdown()

    def stop_accepting() -> None:
        # Clients are sent GOAWAY. The open calls are ended well within this, by the hub.
        tasks.spawn(server.stop(grace=config.shutdown_grace + 60), "gRPC shutdown")

    address = _bind(server, config.grpc_listen, tls)
    await report(health_pb2.HealthCheckResponse.NOT_SERVING)
    tasks.keep(report_readiness, "gRPC health")
    await server.start()
    try:
        yield listen.Listener(address, stop_accepting)
    finally:
        await server.stop(grace=1)
        # grpcio does not wait for its handlers, and prints a traceback for any that the loop ends.
        if service.calls:
            await asyncio.wait(service.calls, timeout=1)


def _bind(server: grpc.aio.Server, address: Address, certificate: Certificate | None) -> Address:
    # gRPC does not say why it cannot bind, and replaces a Unix socket that is in use.
    with listen.bind(address, "gRPC") as probe:
        found = replace(listen.address_of(probe), port=address.port)
    try:
        if found.path:
            server.add_insecure_port(f"unix:{urllib.parse.quote(found.path)}")
            return found
        if certificate:
            return replace(found, port=server.add_secure_port(str(found), _reloading(certificate)))
        return replace(found, port=server.add_insecure_port(str(found)))
    except RuntimeError:
        raise listen.StartError(f"cannot listen for gRPC on {address}") from None


def _reloading(certificate: Certificate) -> grpc.ServerCredentials:
    served = certificate.pair

    def configuration() -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(served[1], served[0])])

    def fetch() -> Any:
        """gRPC calls this from its own threads, before each handshake."""
        nonlocal served
        if certificate.pair is served:
            return None
        served = certificate.pair
        return configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), fetch)
