"""Keeps sources within their number and their memory, at the expense of newcomers only."""

import time
from collections.abc import Callable, Iterable

from muxd.api.errors import Exhausted
from muxd.config import Config
from muxd.hub.watched import WatchedRunner

# How long a source that did not fit is refused without being tried again.
_REFUSAL_SECONDS = 60.0


class Capacity:
    def __init__(self, runners: Callable[[], Iterable[WatchedRunner]], config: Config) -> None:
        self._runners = runners
        self._config = config
        self._too_large: dict[str, float] = {}  # By name, until when.

    def require_room(self, name: str) -> None:
        """For one more source. One that nobody is using makes way."""
        if self._too_large.get(name, 0) > time.monotonic():
            raise self._no_memory(name)
        most = self._config.max_sources
        if len(list(self._runners())) >= most and not self._evict():
            raise Exhausted(f"muxd is running {most} sources, its limit (maxSources)")

    def require_memory(self, newcomer: WatchedRunner) -> None:
        """For what a source has read of its first list so far."""
        while sum(runner.bytes for runner in self._runners()) > self._config.max_store_bytes:
            if not self._evict(newcomer):
                now, name = time.monotonic(), newcomer.source.name
                self._too_large = {n: until for n, until in self._too_large.items() if until > now}
                self._too_large[name] = now + _REFUSAL_SECONDS
                raise self._no_memory(name)

    def _evict(self, spared: WatchedRunner | None = None) -> bool:
        idle = [runner for runner in self._runners() if not runner.users and runner is not spared]
        if idle:
            min(idle, key=lambda runner: runner.released_at).stop()
        return bool(idle)

    def _no_memory(self, name: str) -> Exhausted:
        most = self._config.max_store_bytes
        return Exhausted(f"{name} would take muxd's objects past {most} bytes (maxStoreBytes)")
