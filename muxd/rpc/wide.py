"""Revisions past 64 bits, which travel in decimal in their field's "wide_" twin."""

from typing import Any

from muxd.api.errors import Invalid
from muxd.api.record import MAX_REVISION, MAX_VIEW_REVISION, parse_revision
from muxd_client.v1 import muxd_pb2 as pb


def fields(**values: Any) -> dict[str, Any]:
    """A message's fields, with each number that does not fit its own moved to the twin."""
    for name in [n for n, value in values.items() if type(value) is int and value > MAX_REVISION]:
        values[f"wide_{name}"] = str(values.pop(name))
    return values


def put(message: pb.Event | pb.Object, revision: int) -> None:
    """As `fields`, for the messages that are made by the thousand."""
    if revision <= MAX_REVISION:
        message.revision = revision
    else:
        message.wide_revision = str(revision)


def read(name: str, text: str) -> int:
    revision = parse_revision(text, MAX_VIEW_REVISION)
    if not revision and text != "0":
        expected = f"a decimal number up to {MAX_VIEW_REVISION}, with no sign or leading zero"
        raise Invalid(f"{name} must be {expected}, not {text[:40]!a}")
    return revision


def progress_revision(request: pb.ProgressRequest) -> int:
    if request.revision and request.wide_revision:
        raise Invalid("revision and wide_revision exclude one another")
    return request.revision or read("wide_revision", request.wide_revision or "0")
