"""The HTTP transport."""

from muxd.shim.server import serve

__all__ = ["serve"]
