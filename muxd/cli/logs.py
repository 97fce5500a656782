"""The daemon's log."""

import logging
import time

from muxd.cli.output import printable

LEVELS = ("debug", "info", "warning", "error")


class Formatter(logging.Formatter):
    """Only a record's first line starts at the margin, whatever clients put in their requests."""

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        lines = [f"{when}.{int(record.msecs):03}Z {record.levelname:<7} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(map(printable, lines))


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter())
    # Libraries never go below warnings: their debug output can hold tokens and objects.
    logging.basicConfig(level="ERROR" if level == "error" else "WARNING", handlers=[handler])
    logging.getLogger("muxd").setLevel(level.upper())
    logging.captureWarnings(True)
