"""The state directory: one SQLite database, which lets muxd start without the API server."""

from muxd.store.directory import StateDir

__all__ = ["StateDir"]
