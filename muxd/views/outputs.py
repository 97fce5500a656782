"""What a worker built: checked, and filled in."""

import hashlib
import re
import uuid
from collections.abc import Mapping
from typing import Any

import msgspec

from muxd.api.fields import extractor
from muxd.api.record import Record, ViewRecord, key_of
from muxd.api.resource import NAMESPACE_NAME
from muxd.api.work import BigDict, Work
from muxd.views.definition import Built, Definition, Failure, RawOutput

_MAX_BYTES = 8 << 20
_NAME = re.compile(r"(?!\.\.?$)[^/%\x00-\x1f]{1,253}")
_OID = uuid.NAMESPACE_OID.bytes
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.Encoder(order="sorted").encode


class Output(msgspec.Struct, frozen=True, gc=False):
    """An object without its resourceVersion."""

    primary: str
    key: str
    namespace: str
    uid: str
    labels: Mapping[str, str]
    fields: Mapping[str, str]
    audience: tuple[str, ...]
    opening: bytes  # The body up to where the resourceVersion goes,
    rest: bytes  # and from there on.

    def differs_from(self, other: "Output") -> bool:
        return self.rest != other.rest or self.audience != other.audience

    @property
    def digest(self) -> int:
        """Of all that `differs_from` compares. The state directory holds sums of these."""
        content = hashlib.sha256(self.rest)
        if self.audience:
            content.update(_encode(self.audience))
        return int.from_bytes(content.digest()[:8])

    def at(self, revision: int) -> Record:
        body = b'%b"resourceVersion":"%d",%b' % (self.opening, revision, self.rest)
        known = self.key, self.namespace, self.uid, revision, self.labels, body, self.fields
        return ViewRecord(*known, audience=self.audience)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str | None = None
    uid: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    creation_timestamp: str | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class _Creation(msgspec.Struct, rename="camel"):
    creation_timestamp: str | None = None


class _Primary(msgspec.Struct):
    metadata: _Creation = msgspec.field(default_factory=_Creation)


_read = msgspec.json.Decoder(_Object).decode
_read_primary = msgspec.json.Decoder(_Primary).decode


class OutputReader:
    def __init__(self, definition: Definition) -> None:
        self._resource = resource = definition.resource
        self._fields = extractor(definition.fields)
        head = {"apiVersion": resource.api_version, "kind": resource.kind}
        self._opening = _encode(head)[:-1] + b',"metadata":{'

    def read(self, primary: Record, answer: Built) -> Work[Mapping[str, Output] | Failure]:
        if isinstance(answer, Failure):
            return answer
        created = _read_primary(primary.body).metadata.creation_timestamp
        outputs: dict[str, Output] = BigDict()
        for raw in answer:
            try:
                output = self._one(primary, created, raw)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                return Failure(f"an output is unusable: {error}")
            if outputs.setdefault(output.key, output) is not output:
                return Failure(f"two outputs are named {output.key!r}")
            yield
        return outputs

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
        uid = meta.uid or _uuid5(f"{primary.uid}/{key}")

        members = _members(body)
        metadata: dict[str, Any] = _members(members.pop("metadata"))
        for name in ("namespace", "creationTimestamp", "resourceVersion"):
            metadata.pop(name, None)
        metadata["uid"] = uid
        if namespace:
            metadata["namespace"] = namespace
        if created := meta.creation_timestamp or created:
            metadata["creationTimestamp"] = created
        members.pop("apiVersion", None)
        members.pop("kind", None)
        rest = _encode(metadata)[1:] + (b"," + _encode(members)[1:] if members else b"}")
        audience = tuple(sorted(set(raw.audience))) if raw.audience else ()
        known = primary.key, key, namespace, uid, meta.labels or {}, self._fields(body)
        return Output(*known, audience, self._opening, rest)


def _uuid5(name: str) -> str:
    """As `uuid.uuid5` in the OID namespace, which would take as long as all the rest."""
    x = hashlib.sha1(_OID + name.encode(), usedforsecurity=False).hexdigest()
    return f"{x[:8]}-{x[8:12]}-5{x[13:16]}-{'89ab'[int(x[16], 16) & 3]}{x[17:20]}-{x[20:32]}"
