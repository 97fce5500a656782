"""The Kubernetes HTTP API, served from memory where that is exact."""

from muxd.shim.server import serve

__all__ = ["serve"]
