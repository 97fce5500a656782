"""Counts a resource's objects and weighs a sample, holding one page at a time."""

import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from muxd.api.fields import extractor
from muxd.api.record import Record
from muxd.api.upstream import Garbage
from muxd.kube import decode, metadata_list
from muxd.kube.collection import ACCEPT_FULL, Collection

_SAMPLE = 100
_PROOF_PAGE = 10_000
_INDEX_BYTES = 100  # An object's share of the store's tables.


@dataclass(frozen=True, slots=True)
class Sample:
    size: int
    revision: int  # Zero unless the list and its objects have ordered revisions.
    mean_body: float
    mean_memory: float


@dataclass(frozen=True, slots=True)
class Count:
    objects: int
    seconds: float
    revision: int
    first: tuple[str, tuple[str, int]] | None  # Its key, UID and revision.
    has_marker: bool


async def sample(collection: Collection) -> Sample:
    fields = extractor(collection.fields)
    size = bodies = memory = revision = 0
    ordered = True
    seen: dict[int, object] = {}
    async for page in _pages(collection, ACCEPT_FULL, _SAMPLE):
        revision = page.revision
        for item in page.items[: _SAMPLE - size]:
            record = decode.record(item, collection.resource, fields)
            ordered &= 0 < record.revision <= revision
            size, bodies = size + 1, bodies + len(record.body)
            memory += _weight(record, seen)
        if size == _SAMPLE:
            break
    return Sample(size, revision if ordered else 0, bodies / (size or 1), memory / (size or 1))


async def count(collection: Collection, marker: str) -> Count:
    """By the list that a proof makes."""
    started, objects, revision, first, has_marker = time.monotonic(), 0, 0, None, False
    async for page in _pages(collection, metadata_list.ACCEPT, _PROOF_PAGE):
        listed = dict(map(metadata_list.identity, page.items))
        objects, revision = objects + len(listed), page.revision
        first, has_marker = (
            first or next(iter(listed.items()), None),
            has_marker or marker in listed,
        )
    return Count(objects, time.monotonic() - started, revision, first, has_marker)


def _weight(r: Record, seen: dict[int, object]) -> int:
    """Leaving out what it shares with those that have been seen, by their ids."""
    parts = r, r.key, r.uid, r.revision, r.body, r.common, *r.common.values(), r.host
    new = {id(part): part for part in parts if id(part) not in seen}
    seen |= new
    return sum(map(sys.getsizeof, new.values())) + _INDEX_BYTES


async def _pages(collection: Collection, accept: str, limit: int) -> AsyncIterator[decode.Page]:
    scope = collection.scope
    path = collection.resource.path(scope.namespace)
    params = {"limit": str(limit)} | ({"labelSelector": str(scope.labels)} if scope.labels else {})
    while True:
        page = metadata_list.page(await collection.client.get(path, params, accept=accept))
        if page.next == params.get("continue"):
            raise Garbage("the pages of a list do not belong together")
        yield page
        if not page.next:
            return
        params["continue"] = page.next
