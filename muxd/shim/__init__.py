"""The Kubernetes HTTP API, served from memory where that is exact."""

from muxd.shim.server import serve, serve_admin

__all__ = ["serve", "serve_admin"]
