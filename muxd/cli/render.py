"""Tables for people, and JSON for programs."""

import json
from collections.abc import Iterable, Mapping, Sequence

from muxd.cli.output import printable

GAP = "   "
_MAX_ADVICE = 10


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """An empty cell shows as `-`, so that splitting a row at spaces keeps its columns."""
    cells = [header, *([printable(str(cell)) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(GAP.join(map(str.ljust, row, widths)).rstrip() for row in cells)


def advice(by_source: Iterable[tuple[str, str]]) -> str:
    """A line for each piece of advice, since many sources get the same."""
    names: dict[str, list[str]] = {}
    for name, text in by_source:
        if text:
            names.setdefault(text, []).append(name)
    lines = []
    for text, (first, *others) in list(names.items())[:_MAX_ADVICE]:
        more = f" and {count(len(others), 'other')}" if others else ""
        lines.append(printable(f"To improve {first}{more}: {text}"))
    return "\n".join(lines)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(number: int) -> str:
    for power, unit in (3, "Gi"), (2, "Mi"), (1, "Ki"):
        if number >= 1024**power:
            return f"{number / 1024**power:.1f}{unit}"
    return str(number)


def duration(seconds: float) -> str:
    for length, unit in (86400, "d"), (3600, "h"), (60, "m"), (1, "s"):
        if seconds >= 2 * length:
            return f"{int(seconds / length)}{unit}"
    return f"{seconds * 1000:.0f}ms"


def revision(number: int) -> str:
    """As text, like a resourceVersion: many JSON readers round numbers this large."""
    return str(number) if number else ""


def json_line(fields: Mapping[str, object], **encoded: bytes) -> bytes:
    """One object: the fields that are not empty, then values that already are JSON.

    Those are not decoded, which would be slow and could change their numbers.
    """
    present = {key: value for key, value in fields.items() if value}
    head = json.dumps(present, separators=(",", ":")).encode()[1:-1]
    # In JSON, a raw line break can only be whitespace.
    tail = (
        b'"%b":%b' % (key.encode(), value.translate(None, b"\r\n"))
        for key, value in encoded.items()
        if value
    )
    return b"{%b}" % b",".join(filter(None, (head, *tail)))
