"""A view as the Table that kubectl prints. The API server makes those of real resources."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from muxd.api.events import EventType
from muxd.api.record import partial_metadata
from muxd.shim.render import Form, frame

_COLUMNS = [
    {"name": "Name", "type": "string", "format": "name", "description": "", "priority": 0},
    {"name": "Age", "type": "date", "format": "", "description": "", "priority": 0},
]
_UNITS = (("y", 365 * 86400), ("d", 86400), ("h", 3600), ("m", 60))
_encode = msgspec.json.encode


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str
    creation_timestamp: str = ""


class _Object(msgspec.Struct):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Object).decode


@dataclass(frozen=True)
class TableForm(Form):
    include: str = "Metadata"  # What each row carries of its object: also "Object" or "None".

    def body(self, body: bytes) -> bytes:
        opening = self.list_opening(
            "", {"resourceVersion": _decode(body).metadata.resource_version}
        )
        return b"%b[%b]}" % (opening, self.item(body))

    def item(self, body: bytes) -> bytes:
        metadata = _decode(body).metadata
        cells = _encode([metadata.name, _age(metadata.creation_timestamp)])
        if self.include != "Object":
            body = partial_metadata(body) if self.include == "Metadata" else b"null"
        return b'{"cells":%b,"object":%b}' % (cells, body)

    def list_opening(self, list_kind: str, metadata: dict[str, object]) -> bytes:
        head = {"kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata}
        return _encode(head | {"columnDefinitions": _COLUMNS})[:-1] + b',"rows":'

    def bookmark(self, revision: int, *, ends_initial_events: bool = False) -> bytes:
        if ends_initial_events:  # A Table has no annotations of its own, so a row carries the mark.
            marked = msgspec.json.decode(super().bookmark(revision, ends_initial_events=True))
            rows = [{"cells": ["", ""], "object": marked["object"]}]
        else:
            rows = []
        opening = self.list_opening("", {"resourceVersion": str(revision)})
        return frame(EventType.BOOKMARK, b"%b%b}" % (opening, _encode(rows)))


def _age(timestamp: str) -> str:
    try:
        seconds = max(
            0, int((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds())
        )
    except (TypeError, ValueError):
        return "<unknown>"
    return next((f"{seconds // n}{unit}" for unit, n in _UNITS if seconds >= 2 * n), f"{seconds}s")
