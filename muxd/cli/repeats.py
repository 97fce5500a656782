"""Keeps a log from repeating itself."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

_WINDOW = 60.0
_MAX_LINES = 1000
_MAX_QUOTED = 500


@dataclass(slots=True)
class _Line:
    since: float
    logger: str
    level: int
    start: str
    dropped: int = 0


class WithoutRepeats(logging.Handler):
    """Passes a line on once a minute at most, and then says how many copies it dropped."""

    def __init__(
        self, target: logging.Handler, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._target = target
        self._clock = clock
        self._recent: dict[int, _Line] = {}  # Oldest first. By hash, since lines can be long.

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
            error = record.exc_info and logging.Formatter().formatException(record.exc_info)
        except Exception:
            self.handleError(record)  # A bad call to the log must not raise in its caller.
            return
        self._forget(keep=_MAX_LINES)
        key = hash((record.name, record.levelno, message, error))
        if line := self._recent.get(key):
            line.dropped += 1
            return
        self._forget(keep=_MAX_LINES - 1)
        self._recent[key] = _Line(self._clock(), record.name, record.levelno, message[:_MAX_QUOTED])
        self._target.handle(record)

    def expire(self, keep: int = _MAX_LINES) -> None:
        """Report the counts that are due, from any thread."""
        self.acquire()
        try:
            self._forget(keep)
        finally:
            self.release()

    def close(self) -> None:
        self.expire(keep=0)
        super().close()

    def _forget(self, keep: int) -> None:
        while self._recent:
            key, line = next(iter(self._recent.items()))
            if len(self._recent) <= keep and self._clock() - line.since < _WINDOW:
                return
            del self._recent[key]
            if line.dropped:
                text = f"dropped {line.dropped} more of: {line.start}"
                self._target.handle(
                    logging.LogRecord(line.logger, line.level, "", 0, text, None, None)
                )
