"""Which form a client wants, and objects, lists and events in it, joined from the bytes held."""

import functools
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import msgspec

from muxd.api.events import EventType
from muxd.api.record import partial_metadata
from muxd.api.resource import Resource
from muxd.shim.status import AskUpstream, StatusError

SERVED_FROM = "X-Muxd-Served-From"


def from_memory(trouble: str) -> dict[str, str]:
    headers = {
        "Content-Type": "application/json",
        "Cache-Control": "no-cache, private",
        SERVED_FROM: "memory",
    }
    if trouble:
        text = "".join(c if " " <= c <= "~" and c not in '"\\' else "'" for c in trouble[:200])
        headers["Warning"] = f'299 - "muxd is answering from memory, which may be old: {text}"'
    return headers


_encode = msgspec.json.encode
_OPENINGS = {kind: b'{"type":"%b","object":' % kind.name.encode() for kind in EventType}


@dataclass(frozen=True)
class Form:
    """How one response shows a resource."""

    resource: Resource
    metadata_only: bool
    for_protobuf: bool = False  # The client would rather have had that.

    def body(self, body: bytes) -> bytes:
        return partial_metadata(body) if self.metadata_only else body

    def item(self, body: bytes) -> bytes:
        """Typed servers leave kind and apiVersion out of a list's items. They also put them first,
        whereas a custom resource, whose items keep them, has its keys in alphabetical order."""
        if self.metadata_only:
            body = partial_metadata(body)
            # In protobuf these lack them too, and client-go's consistency detector relies on that.
            if not self.for_protobuf:
                return body
        return b"{" + body[len(self._typed) :] if body.startswith(self._typed) else body

    def list_opening(self, list_kind: str, metadata: dict[str, object]) -> bytes:
        """Everything before the array of items."""
        head = self._type("PartialObjectMetadataList" if self.metadata_only else list_kind)
        return _encode(head | {"metadata": metadata})[:-1] + b',"items":'

    def bookmark(self, revision: int, *, ends_initial_events: bool = False) -> bytes:
        metadata: dict[str, object] = {"resourceVersion": str(revision)}
        if ends_initial_events:
            metadata["annotations"] = {"k8s.io/initial-events-end": "true"}
        return frame(EventType.BOOKMARK, _encode(self._object_type | {"metadata": metadata}))

    @property
    def _object_type(self) -> dict[str, object]:
        return self._type("PartialObjectMetadata" if self.metadata_only else self.resource.kind)

    def _type(self, kind: str) -> dict[str, object]:
        api_version = "meta.k8s.io/v1" if self.metadata_only else self.resource.api_version
        return {"kind": kind, "apiVersion": api_version}

    @cached_property
    def _typed(self) -> bytes:
        return _encode(self._object_type)[:-1] + b","


def frame(kind: EventType, body: bytes) -> bytes:
    return b"".join((_OPENINGS[kind], body, b"}\n"))


def error_frame(status: bytes) -> bytes:
    return b'{"type":"ERROR","object":%b}\n' % status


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
        version = _decode(body).metadata.resource_version
        opening = self.list_opening("", {"resourceVersion": version})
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
        age = datetime.now(UTC) - datetime.fromisoformat(timestamp)
    except (TypeError, ValueError):
        return "<unknown>"
    seconds = max(0, int(age.total_seconds()))
    return next((f"{seconds // n}{unit}" for unit, n in _UNITS if seconds >= 2 * n), f"{seconds}s")


# Upstream takes application/* for a custom resource only, so that is left to it.
_JSON = ("application/json", "*/*")
_MAX_ACCEPT = 1024  # So is a longer header than this.


@functools.lru_cache(maxsize=128)  # So that a crowd of watchers shares one form.
def negotiate(resource: Resource, accept: str, include: str, *, of_list: bool) -> Form:
    """Follows the client's best JSON choice, passing over protobuf and the like."""
    metadata = ("PartialObjectMetadata" + "List" * of_list, "meta.k8s.io", "v1")
    for media_type, params in _clauses(accept or "*/*") if len(accept) <= _MAX_ACCEPT else ():
        conversion = tuple(params.get(key) for key in ("as", "g", "v"))
        if media_type in _JSON and "sv" not in params and params.get("stream", "watch") == "watch":
            if conversion in ((None, None, None), metadata):
                return Form(resource, conversion == metadata, "protobuf" in accept)
            if conversion == ("Table", "meta.k8s.io", "v1") and resource.derived:
                return TableForm(resource, metadata_only=False, include=include or "Metadata")
        # Upstream has these, and whoever puts YAML first wants to read it.
        if media_type in (*_JSON, "application/yaml") and not resource.derived:
            break
    raise AskUpstream(StatusError(406, "only application/json is available", {}))


def accepts_gzip(accept_encoding: str) -> bool:
    return any(token.strip() == "gzip" for token in accept_encoding.split(","))


def _clauses(accept: str) -> list[tuple[str, dict[str, str]]]:
    """Most wanted first: by quality, and then with wildcards last."""
    clauses = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        params = {key.strip(): value.strip() for key, _, value in (p.partition("=") for p in rest)}
        clauses.append((media_type, params))
    return sorted(clauses, key=lambda clause: (-_quality(clause[1]), clause[0].count("*")))


def _quality(params: dict[str, str]) -> float:
    try:
        return float(params.get("q", 1))
    except ValueError:
        return 0
