"""Checks what a worker built, and fills in what it may leave out."""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from muxd.api.fields import extractor
from muxd.api.record import Record, key_of
from muxd.api.resource import NAMESPACE_NAME
from muxd.views.definition import Definition, Failure, RawOutput

_MAX_BYTES = 8 << 20
_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f]{1,253}")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder(order="sorted").encode


class Output(NamedTuple):
    """An object without its resourceVersion. Equal outputs are no change."""

    key: str
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str]
    fields: Mapping[str, str]
    audience: tuple[str, ...]
    opening: bytes  # The body up to where the resourceVersion goes,
    rest: bytes  # and from there on.

    def at(self, revision: int) -> Record:
        body = b'%b"resourceVersion":"%d",%b' % (self.opening, revision, self.rest)
        key, namespace, name, uid, labels, fields, audience = self[:7]
        return Record(key, namespace, name, uid, revision, labels, body, fields, audience)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    creation_timestamp: str | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


_read = msgspec.json.Decoder(_Object).decode


class OutputReader:
    def __init__(self, definition: Definition) -> None:
        self._resource = resource = definition.resource
        self._fields = extractor(definition.fields)
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        self._opening = _encode(head)[:-1] + b',"metadata":{'

    def read(
        self, primary: Record, answer: Sequence[RawOutput] | Failure
    ) -> list[Output] | Failure:
        if isinstance(answer, Failure):
            return answer
        created = _read(primary.body).metadata.creation_timestamp if answer else None
        outputs: dict[str, Output] = {}
        for raw in answer:
            try:
                output = self._one(primary, created, raw)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                return Failure(f"an output is unusable: {error}")
            if outputs.setdefault(output.key, output) is not output:
                return Failure(f"two outputs are named {output.key!r}")
        return list(outputs.values())

    def _one(self, primary: Record, created: str | None, raw: RawOutput) -> Output:
        if len(raw.body) > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        body = msgspec.json.format(raw.body, indent=-1) if b"\n" in raw.body else raw.body
        body.decode()  # Parts of it are passed on unread, and must still be UTF-8.
        meta = _read(body).metadata
        if not _NAME.fullmatch(meta.name):
            raise ValueError(
                f"its metadata.name is {meta.name[:80]!r}" if meta.name else "it has no name"
            )
        namespace = (meta.namespace or primary.namespace) if self._resource.namespaced else ""
        if self._resource.namespaced and not NAMESPACE_NAME.fullmatch(namespace):
            raise ValueError(f"{meta.name!r} has no valid namespace")
        key = key_of(namespace, meta.name)
        uid = meta.uid or str(uuid.uuid5(uuid.NAMESPACE_OID, f"{primary.uid}/{key}"))

        members = _members(body)
        metadata: dict[str, Any] = _members(members.pop("metadata"))
        filled = {
            "namespace": namespace,
            "uid": uid,
            "creationTimestamp": meta.creation_timestamp or created,
            "resourceVersion": None,
        }
        metadata = {k: v for k, v in (metadata | filled).items() if k not in filled or v}
        others = {k: v for k, v in members.items() if k not in ("apiVersion", "kind")}
        rest = _encode(metadata)[1:] + (b"," + _encode(others)[1:] if others else b"}")
        audience = tuple(sorted(set(raw.audience)))
        labels, fields = meta.labels or {}, self._fields(body)
        return Output(key, namespace, meta.name, uid, labels, fields, audience, self._opening, rest)
