"""The daemon's log."""

import json
import logging
import threading
import time

from muxd.cli.output import printable
from muxd.cli.repeats import WithoutRepeats

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")


def _time(record: logging.LogRecord) -> str:
    seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
    return f"{seconds}.{int(record.msecs):03}Z"


class Formatter(logging.Formatter):
    """Only a record's first line starts at the margin, whatever clients put in their requests."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{_time(record)} {record.levelname:<7} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n    ".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, separators=(",", ":"))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """uvloop reports it as fatal when TLS has something to say to a socket that has just closed."""
    error = record.exc_info[1] if record.exc_info else None
    closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    return not (closed and record.getMessage().startswith("Fatal error on SSL protocol"))


def log_to_stderr(level: str, form: str = "text") -> None:
    stream = logging.StreamHandler()
    stream.setFormatter(JsonFormatter() if form == "json" else Formatter())
    handler = WithoutRepeats(stream)

    def report_repeats() -> None:
        """A count is due even if nothing else is ever logged."""
        while True:
            time.sleep(5)
            handler.expire()

    threading.Thread(target=report_repeats, name="log-repeats", daemon=True).start()
    # Libraries never go below warnings: their debug output can hold tokens and objects.
    logging.basicConfig(level="ERROR" if level == "error" else "WARNING", handlers=[handler])
    logging.getLogger("muxd").setLevel(level.upper())
    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    logging.captureWarnings(True)
