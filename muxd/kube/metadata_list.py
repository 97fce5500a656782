"""Reads a metadata-only list for each object's key, UID and revision, in protobuf or JSON.

Protobuf costs the API server half as much, and it has this one form for custom resources too.
"""

import re
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from muxd.api.record import key_of, parse_revision
from muxd.api.upstream import Garbage
from muxd.kube import decode

_AS_METADATA = "as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
ACCEPT_JSON = f"application/json;{_AS_METADATA},application/json"
ACCEPT = f"application/vnd.kubernetes.protobuf;{_AS_METADATA},{ACCEPT_JSON}"

_MAGIC = b"k8s\0"
_UNDECODED = re.compile("[\udc80-\udcff]")
# The few fields of apimachinery's messages that are needed: number, name, and type if not bytes.
_MESSAGES = {
    "Envelope": ((1, "type", "Type"), (2, "list", "List")),
    "Type": ((2, "kind", ""),),
    "List": ((1, "metadata", "ListMeta"), (2, "items", "Item")),
    "ListMeta": ((2, "version", ""), (3, "next", "")),
    "Item": ((1, "metadata", "ObjectMeta"),),
    "ObjectMeta": ((1, "name", ""), (3, "namespace", ""), (5, "uid", ""), (6, "version", "")),
}


def _envelope() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="list.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, type_name in fields:
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if field_name == "items" else field.LABEL_OPTIONAL
            field.type = field.TYPE_MESSAGE if type_name else field.TYPE_BYTES
            if type_name:
                field.type_name = f".{type_name}"
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(descriptor.message_types_by_name["Envelope"])


_Envelope = _envelope()


def page(body: bytes) -> decode.Page:
    if not body.startswith(_MAGIC):
        return decode.page(body)
    try:
        envelope = _Envelope.FromString(memoryview(body)[len(_MAGIC) :])
    except DecodeError:
        raise Garbage("the API server sent malformed protobuf") from None
    if not envelope.type.kind.endswith(b"List"):  # Anything else would read as an empty one.
        raise Garbage("the API server sent something that is not a list")
    metadata = envelope.list.metadata
    revision = parse_revision(_text(metadata.version))
    return decode.Page(envelope.list.items, revision, _text(metadata.next))


def identity(item: Any) -> tuple[str, tuple[str, int]]:
    """Of an item of `page`."""
    if isinstance(item, msgspec.Raw):
        return decode.identity(item)
    meta = item.metadata
    key = key_of(_text(meta.namespace), _text(meta.name))
    return key, (_text(meta.uid), parse_revision(_text(meta.version)))


def _text(data: bytes) -> str:
    """As it would read in JSON, where Go replaces each byte that is not UTF-8."""
    text = data.decode(errors="surrogateescape")
    return text if text.isascii() else _UNDECODED.sub("\ufffd", text)
