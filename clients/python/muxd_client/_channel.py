"""How to dial muxd."""

import ipaddress
import urllib.parse
from typing import Any

import grpc

from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub

_OPTIONS = {
    # An object is never split, and a legal ConfigMap can be 6 MB as JSON.
    "grpc.max_receive_message_length": 32 * 1024 * 1024,
    # A quiet watch notices a dead peer within 25 s. The server permits a ping every 10 s.
    "grpc.keepalive_time_ms": 15_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    # gRPC's own backoff grows to two minutes, and is shared by all channels to an address.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
    # Despite its name, how long a connection attempt may take, and so delay a failover.
    "grpc.min_reconnect_backoff_ms": 5_000,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.primary_user_agent": "muxd-client",
}


def stub(channel: grpc.Channel | grpc.aio.Channel) -> Any:
    calls: Any = MuxdServiceStub(channel)  # type: ignore[no-untyped-call]
    # Its answer is never decoded, which spares a dependency on the health service's messages.
    calls.Check = channel.unary_unary("/grpc.health.v1.Health/Check")
    return calls


def target(address: str) -> str:
    """gRPC reads a target as a URI, in which a path's `%`, `?` and `#` would mean something."""
    scheme, _, path = address.partition(":")
    return f"unix:{urllib.parse.quote(path)}" if scheme == "unix" else address


def options(address: str, server_name: str | None) -> list[tuple[str, object]]:
    # gRPC would send even loopback traffic to the proxy that the environment names.
    chosen = [*_OPTIONS.items(), ("grpc.enable_http_proxy", int(not is_local(address)))]
    return [*chosen, ("grpc.ssl_target_name_override", server_name)] if server_name else chosen


def is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return address.startswith("unix:") or host.lower() == "localhost"
