"""What a worker built: checked, filled in, and turned into changes."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from muxd.api.events import EventType
from muxd.api.fields import extractor
from muxd.api.record import Record, ViewRecord, key_of
from muxd.api.resource import NAMESPACE_NAME
from muxd.views.definition import Built, Definition, Failure, RawOutput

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
        key, namespace, _, uid, labels, fields, audience = self[:7]
        return ViewRecord(key, namespace, uid, revision, labels, body, fields, audience=audience)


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

    def read(self, primary: Record, answer: Built) -> list[Output] | Failure:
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


_Claim = tuple[str, Output]


class Ledger:
    """Of several primaries that claim one key, the lowest has it, so every replica agrees."""

    def __init__(self) -> None:
        self._keys: dict[str, list[str]] = {}  # By primary.
        self._claims: dict[str, dict[str, Output]] = {}  # By key, then by primary.
        self._contested: set[str] = set()
        self.conflicts_changed = False  # In the last update.

    def outputs(self) -> Iterator[Output]:
        return (claims[min(claims)] for claims in self._claims.values())

    def conflicts(self) -> dict[str, str]:
        """What each primary that has lost a key should be told."""
        lost: dict[str, str] = {}
        for key in self._contested:
            owner, *others = sorted(self._claims[key])
            lost |= dict.fromkeys(
                others, f"its output {key!r} is also claimed by {owner}, which has it"
            )
        return lost

    def update(
        self, built: Mapping[str, Sequence[Output]], *, rewritten: str | None
    ) -> list[tuple[EventType, Output]]:
        """Replace some primaries' outputs, and return the changes in key order.

        For a writable view, `rewritten` is the primary that changed, or empty. An output then
        also counts as changed if its primary did, or if it is now another primary's.
        """
        before: dict[str, _Claim | None] = {}
        for primary, outputs in built.items():
            old, new = self._keys.pop(primary, []), [output.key for output in outputs]
            before |= {key: self._owner(key) for key in (*old, *new) if key not in before}
            for key in old:
                del self._claims[key][primary]
            for output in outputs:
                self._claims.setdefault(output.key, {})[primary] = output
            if new:
                self._keys[primary] = new

        changes: list[tuple[EventType, Output]] = []
        self.conflicts_changed = not self._contested.isdisjoint(before)
        for key, was in sorted(before.items()):
            now = self._owner(key)
            if now is None:
                del self._claims[key]
            if now and len(self._claims[key]) > 1:
                self._contested.add(key)
                self.conflicts_changed = True
            else:
                self._contested.discard(key)
            if was and now and was[1].uid == now[1].uid:
                written = rewritten is not None and (now[0] == rewritten or now[0] != was[0])
                if written or was[1] != now[1]:
                    changes.append((EventType.MODIFIED, now[1]))
                continue
            if was:
                changes.append((EventType.DELETED, was[1]))
            if now:
                changes.append((EventType.ADDED, now[1]))
        return changes

    def _owner(self, key: str) -> _Claim | None:
        claims = self._claims.get(key)
        return (owner := min(claims), claims[owner]) if claims else None
