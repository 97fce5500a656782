"""Objects, lists and watch events as JSON, by joining the bytes that muxd holds."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from muxd.api.events import EventType
from muxd.api.record import partial_metadata
from muxd.api.resource import Resource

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

    @cached_property
    def key(self) -> str:
        """Names its encodings. It is looked up for every delivery, and a string keeps its hash."""
        return repr(self)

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
