"""Reads what upstream sends. Objects are skimmed for their metadata, never rebuilt."""

import functools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from muxd.api.events import EventType
from muxd.api.fields import Extractor
from muxd.api.record import Record, key_of, parse_revision
from muxd.api.resource import Resource
from muxd.api.upstream import Bookmark, Frame, Garbage, UpstreamError

_T = TypeVar("_T")
_NULL = msgspec.Raw(b"null")
_CHANGES = {kind.name: kind for kind in (EventType.ADDED, EventType.MODIFIED, EventType.DELETED)}
# Any escape, with group 1 set for half of a surrogate pair.
_ESCAPE = re.compile(rb"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2})|.)")

# The API server stores objects nested 10,000 deep, and msgspec counts each level as a call.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 12_000))


class Page(NamedTuple):
    items: Sequence[Any]  # Undecoded.
    revision: int
    next: str


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: msgspec.Raw = _NULL
    annotations: msgspec.Raw = _NULL


class _Object(msgspec.Struct, rename="camel", gc=False):
    metadata: _Metadata
    kind: str | msgspec.UnsetType | None = msgspec.UNSET
    api_version: str | msgspec.UnsetType | None = msgspec.UNSET


class _ListMetadata(msgspec.Struct, rename={"version": "resourceVersion", "next": "continue"}):
    version: str = ""
    next: str = ""


class _List(msgspec.Struct):
    # Required, though it may be null: a body without it is not an empty list.
    items: list[msgspec.Raw] | None
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


class _Frame(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


def _reader(shape: type[_T]) -> Callable[[bytes | msgspec.Raw], _T]:
    decode = msgspec.json.Decoder(shape).decode

    def read(data: bytes | msgspec.Raw) -> _T:
        try:
            return decode(data)
        except (ValueError, RecursionError) as error:
            # The decoder's messages give a position or a path, never content.
            raise Garbage(f"the API server sent malformed JSON: {error}") from None

    return read


_read_object, _read_list, _read_frame = _reader(_Object), _reader(_List), _reader(_Frame)
_read_strings, _read_members = _reader(dict[str, str]), _reader(dict[str, msgspec.Raw])


def _leniently(read: Callable[[bytes], _T], data: bytes) -> _T:
    """Raw fields can hold half of a surrogate pair. Go reads it as U+FFFD; msgspec refuses it."""
    try:
        return read(data)
    except Garbage:
        return read(_ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data))


@functools.lru_cache(maxsize=4096)
def _labels(text: bytes) -> dict[str, str]:
    """The replicas of a workload all have the same labels, so they share one dictionary."""
    return {} if text == b"null" else _read_strings(text)


@functools.lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    return text


def page(body: bytes) -> Page:
    decoded = _leniently(_read_list, body)
    metadata = decoded.metadata
    return Page(decoded.items or [], parse_revision(metadata.version), metadata.next)


def identity(item: msgspec.Raw) -> tuple[str, tuple[str, int]]:
    meta = _read_object(item).metadata
    return key_of(meta.namespace, meta.name), (meta.uid, parse_revision(meta.resource_version))


def record(item: msgspec.Raw, resource: Resource, fields: Extractor) -> Record:
    decoded = _read_object(item)
    meta, body = decoded.metadata, bytes(item)
    if not meta.name or (decoded.kind and decoded.kind != resource.kind):
        raise Garbage(f"the API server sent something that is not a named {resource.kind}")
    if not body.isascii():  # Keys that were passed over are read when the object is served.
        _read_members(_read_members(body)["metadata"])
    if not (decoded.kind and decoded.api_version):
        body = _with_type(body, decoded, resource)
    if b"\n" in body:
        body = msgspec.json.format(body, indent=-1)  # Clients print one object to a line.
    revision = parse_revision(meta.resource_version)
    labels = _labels(bytes(meta.labels))
    try:
        selectable = fields(body)
    except (ValueError, msgspec.DecodeError) as error:
        raise Garbage(f"the API server sent a malformed {resource.kind}: {error}") from None
    namespace = _shared(meta.namespace)
    key = key_of(namespace, meta.name)
    return Record(key, namespace, meta.name, meta.uid, revision, labels, body, selectable)


def frame(line: bytes, resource: Resource, fields: Extractor) -> Frame:
    try:
        decoded = _leniently(_read_frame, line)
        if kind := _CHANGES.get(decoded.type):
            return kind, record(decoded.object, resource, fields)
        if decoded.type == "BOOKMARK":
            meta = _read_object(decoded.object).metadata
            notes = {} if meta.annotations == _NULL else _read_strings(meta.annotations)
            ends = notes.get("k8s.io/initial-events-end") == "true"
            return Bookmark(parse_revision(meta.resource_version), ends)
        if decoded.type == "ERROR":
            return UpstreamError.from_status(bytes(decoded.object))
    except Garbage as error:
        return error
    return Garbage("the API server sent a watch event of an unknown type")


def _with_type(body: bytes, decoded: _Object, resource: Resource) -> bytes:
    """Add apiVersion and kind, which the items of a built-in list come without."""
    members = {"kind": resource.kind, "apiVersion": resource.api_version}
    if decoded.kind is decoded.api_version is msgspec.UNSET:
        return b"%b,%b" % (msgspec.json.encode(members)[:-1], body[1:])
    return msgspec.json.encode(msgspec.json.decode(body, type=dict[str, msgspec.Raw]) | members)
