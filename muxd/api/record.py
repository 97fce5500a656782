"""One state of one object: the bytes that arrived, and the few fields that muxd reads."""

from collections.abc import Mapping

import msgspec

MAX_REVISION = 2**64 - 1
MARKER_ANNOTATION = "muxd.io/marker"


class Record(msgspec.Struct, frozen=True, gc=False):
    key: str
    namespace: str
    name: str
    uid: str
    revision: int  # Zero if the object has no ordered resourceVersion.
    labels: Mapping[str, str]
    body: bytes
    fields: Mapping[str, str] = msgspec.field(default_factory=dict)  # Those that are not empty.
    audience: tuple[str, ...] = ()  # Of a view's object.

    def field(self, path: str) -> str:
        """The value that a field selector sees."""
        if path == "metadata.name":
            return self.name
        return self.namespace if path == "metadata.namespace" else self.fields.get(path, "")


def key_of(namespace: str, name: str) -> str:
    """A key that sorts as etcd's does. As a tuple would not, "a-b/x" comes before "a/x"."""
    return f"{namespace}/{name}" if namespace else name


def parse_revision(text: str) -> int:
    """The number in a resourceVersion, or zero if it is not one that can be ordered."""
    if not (text.isascii() and text.isdigit()) or text[0] == "0" or len(text) > 20:
        return 0
    revision = int(text)
    return revision if revision <= MAX_REVISION else 0


_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


def metadata_of(body: bytes) -> bytes:
    """The object with nothing but its apiVersion, kind and metadata."""
    members = _members(body)
    return _encode({k: members[k] for k in ("kind", "apiVersion", "metadata") if k in members})


def partial_metadata(body: bytes) -> bytes:
    """The object as a PartialObjectMetadata."""
    head = b'{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":%b}'
    return head % bytes(_members(body)["metadata"])


def restamp(body: bytes, revision: int) -> bytes:
    """The object with another resourceVersion."""
    members = _members(body)
    metadata = _members(members["metadata"]) | {"resourceVersion": str(revision)}
    return _encode(members | {"metadata": metadata})
