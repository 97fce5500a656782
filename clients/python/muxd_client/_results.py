"""What `list` and `get` return."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from muxd_client._wide import revision_of
from muxd_client.v1 import muxd_pb2 as pb


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    """What a spelling resolved to. Until it is installed, it has no version or kind."""

    name: str  # The plural, followed by ".group" outside the core group.
    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool


class Key(NamedTuple):
    """Where an object is. A cluster-scoped one has an empty namespace."""

    resource: str
    namespace: str
    name: str


# Not frozen, which would make each much slower to build, and a mirror builds one an event.
@dataclass(slots=True, unsafe_hash=True)
class Object:
    """One state of a Kubernetes object. Treat it as read-only."""

    resource: str
    namespace: str
    name: str
    uid: str
    revision: int  # Of its last change.
    raw: bytes = field(repr=False)  # As JSON.
    audience: tuple[str, ...] = ()  # Of a view's object.
    _decoded: dict[str, Any] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def key(self) -> Key:
        return Key(self.resource, self.namespace, self.name)

    @property
    def object(self) -> dict[str, Any]:
        """Decoded on first use."""
        if self._decoded is None:
            self._decoded = json.loads(self.raw)
        return self._decoded


@dataclass(frozen=True, slots=True, kw_only=True)
class ListResult:
    resources: tuple[Resource, ...]
    objects: tuple[Object, ...]  # By resource, then by "namespace/name".
    revision: int  # Zero if the resources were read at different revisions.
    cursor: str  # Starts a watch of the same selections and order exactly after this list.


@dataclass(frozen=True, slots=True, kw_only=True)
class GetResult:
    objects: tuple[Object | None, ...]  # One for each reference. None if it does not exist.
    revision: int
    cursor: str


def decode_resources(resources: Iterable[pb.Resource]) -> tuple[Resource, ...]:
    return tuple(
        Resource(
            name=resource.name,
            group=resource.group,
            version=resource.version,
            plural=resource.plural,
            kind=resource.kind,
            namespaced=resource.namespaced,
        )
        for resource in resources
    )


def decode_list(pages: Sequence[pb.ListResponse]) -> ListResult:
    return ListResult(
        resources=decode_resources(pages[0].resources),
        objects=tuple(decode_object(item) for page in pages for item in page.objects),
        revision=revision_of(pages[-1]),
        cursor=pages[-1].cursor,
    )


def decode_get(response: pb.GetResponse) -> GetResult:
    return GetResult(
        objects=tuple(decode_object(item) if item.object else None for item in response.objects),
        revision=revision_of(response),
        cursor=response.cursor,
    )


def decode_object(item: pb.Object | pb.Event) -> Object:
    audience = tuple(item.audience) if item.audience else ()
    return Object(
        item.resource, item.namespace, item.name, item.uid, revision_of(item), item.object, audience
    )
