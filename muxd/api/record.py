"""One state of one object: the bytes that arrived, and the few fields that muxd reads."""

import functools
from collections.abc import Mapping

import msgspec

from muxd.api.fields import shared

MAX_REVISION = 2**64 - 1  # Of a cluster.
MAX_VIEW_REVISION = 2**64 * 10**8 - 1  # A view's has eight more digits.
_MAX_DIGITS = len(str(MAX_VIEW_REVISION))
MARKER_ANNOTATION = "muxd.io/marker"
_NODE, _ADDRESS = "spec.nodeName", "status.podIP"
_NO_FIELDS: Mapping[str, str] = {}
_MOST_COMMON = 6  # A Pod's other fields. An Event has more, which seldom all repeat.


class Record(msgspec.Struct, frozen=True, gc=False):
    key: str
    namespace: str
    uid: str
    revision: int  # Zero if the object has no ordered resourceVersion.
    labels: Mapping[str, str]
    body: bytes
    common: Mapping[str, str] = msgspec.field(default_factory=dict)  # Its fields, but those below.
    # What `compact` takes out of the fields, since it tells replicas apart.
    node: str = ""
    subnet: str = ""  # The address is in two parts, each of which many Pods have.
    host: str = ""

    @property
    def name(self) -> str:
        return self.key[len(self.namespace) + 1 :] if self.namespace else self.key

    @property
    def audience(self) -> tuple[str, ...]:
        return ()

    def field(self, path: str) -> str:
        """The value that a field selector sees."""
        if path == _NODE and self.node:
            return self.node
        if path == "metadata.name":
            return self.name
        if path == "metadata.namespace":
            return self.namespace
        if path == _ADDRESS and self.host:
            return self.subnet + self.host
        return self.common.get(path, "")

    def fields(self) -> dict[str, str]:
        """All that are not empty, apart from the name and namespace."""
        fields = {**self.common}
        if self.node:
            fields[_NODE] = self.node
        if self.host:
            fields[_ADDRESS] = self.subnet + self.host
        return fields


class ViewRecord(Record, frozen=True, gc=False):
    """A class of its own, since one more slot would cost every object 16 bytes."""

    audience: tuple[str, ...] = ()


def compact(
    namespace: str,
    name: str,
    uid: str,
    revision: int,
    labels: Mapping[str, str],
    body: bytes,
    fields: dict[str, str],
) -> Record:
    """A record that shares all it can with others. This uses up `fields`."""
    key, namespace = key_of(namespace, name), shared(namespace)
    if not fields:
        return Record(key, namespace, uid, revision, labels, body, _NO_FIELDS)
    node, subnet, host = _place(fields.pop(_NODE, "")), "", fields.pop(_ADDRESS, "")
    if host and (dot := host.rfind(".")) > 0:
        subnet, host = _place(host[:dot]), _place(host[dot:])
    if len(fields) <= _MOST_COMMON:
        common = _common(*fields, *fields.values())
    else:
        common = {path: shared(text) for path, text in fields.items()}
    return Record(key, namespace, uid, revision, labels, body, common, node, subnet, host)


@functools.lru_cache(maxsize=16_384)
def _place(text: str) -> str:
    """As `shared`, with room for the nodes and subnets of the largest clusters."""
    return text


@functools.lru_cache(maxsize=1024)
def _common(*names_then_values: str) -> Mapping[str, str]:
    half = len(names_then_values) // 2
    return dict(zip(names_then_values, map(shared, names_then_values[half:]), strict=False))


def key_of(namespace: str, name: str) -> str:
    """A key that sorts as etcd's does. As a tuple would not, "a-b/x" comes before "a/x"."""
    return f"{namespace}/{name}" if namespace else name


def parse_revision(text: str, most: int = MAX_REVISION) -> int:
    """The number in a resourceVersion, or zero if it is not one that can be ordered."""
    if len(text) > _MAX_DIGITS or not (text.isascii() and text.isdigit()) or text[0] == "0":
        return 0
    revision = int(text)
    return revision if revision <= most else 0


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
