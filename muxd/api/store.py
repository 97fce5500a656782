"""The state directory, as operators see it."""

from typing import NamedTuple


class StoreStatus(NamedTuple):
    directory: str
    bytes: int  # On disk.
    age: float | None  # Seconds since it was last up to date with memory. None if it never was.
    failures: int  # Of opening and writing, since the start. Setting a corrupt one aside counts.
    trouble: str  # Why the last write failed, if it did. muxd then serves from memory.
    found: str  # What was wrong with it at the start, if anything.


class DiskError(Exception):
    """A write failed, and stored nothing. The message is one line."""
