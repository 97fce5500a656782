"""The gRPC transport."""

from muxd.rpc.server import serve

__all__ = ["serve"]
