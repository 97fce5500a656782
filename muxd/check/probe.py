"""The reading requests. Whatever the server does is recorded, and none of it is raised."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import msgspec

from muxd.api.resource import Resource
from muxd.api.upstream import UpstreamError
from muxd.check.answers import Event, Item, Listing, Watch
from muxd.kube.client import Client

PAGE = 500  # As client-go asks.
MAX_PAGES = 10
_MAX_EVENTS = 2 * PAGE * MAX_PAGES
_TRIES = 4
_TYPES = ("ADDED", "MODIFIED", "DELETED", "BOOKMARK")
_JSON = "application/json"
_TABLE = f"{_JSON};as=Table;v=v1;g=meta.k8s.io,{_JSON}"
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


class _ListMetadata(msgspec.Struct):
    version: str | None = msgspec.field(default=None, name="resourceVersion")
    token: str | None = msgspec.field(default=None, name="continue")


class _Row(msgspec.Struct):
    object: dict[str, Any] | None = None


class _List(msgspec.Struct):
    kind: str = ""
    metadata: _ListMetadata | None = None
    items: list[dict[str, Any]] | None = None
    rows: list[_Row] | None = None


class _Frame(msgspec.Struct):
    type: str
    object: dict[str, Any]


class _ForeignKind(msgspec.ValidationError):
    pass


def is_busy(error: UpstreamError | None) -> bool:
    """Whether the server only asked for patience, as it does while a watch cache starts."""
    return error is not None and error.status == 429


@dataclass(frozen=True, slots=True)
class Probe:
    client: Client
    resource: Resource
    namespace: str
    timeout: float

    async def list(
        self, query: dict[str, str], *, pages: int = MAX_PAGES, table: bool = False
    ) -> Listing:
        listing, accept = Listing(query, table), _TABLE if table else _JSON
        query = {"limit": str(PAGE)} | query
        try:
            while not listing.whole and len(listing.page_versions) < pages:
                token = self._read_page(await self._get(self._path, query, accept), listing)
                query = {"limit": query["limit"], "continue": token}
                listing.whole = not token
        except UpstreamError as error:
            listing.error = error
        except UNREADABLE as error:
            listing.error = UpstreamError(f"the answer is not a list: {error}")
        listing.ended = time.monotonic()
        return listing

    async def get(self, item: Item) -> Item | None:
        path = self.resource.path(quote(item.namespace, safe=""))
        try:
            body = await self._get(f"{path}/{quote(item.name, safe='')}", {})
            found = Item.of(msgspec.json.decode(body, type=dict[str, Any]))
        except (UpstreamError, *UNREADABLE):
            return None
        return found if found.key == item.key else None

    async def watch(self, watch: Watch, query: dict[str, str]) -> None:
        """Record a watch until it ends, or the caller cancels it."""
        query = {"watch": "true", "timeoutSeconds": "300"} | query
        for attempt in reversed(range(_TRIES)):
            try:
                await self._stream(watch, query)
            except UpstreamError as error:
                if attempt and is_busy(error) and not watch.events:
                    watch.opened = 0.0
                    await asyncio.sleep(error.retry_after or 1)
                    continue
                watch.error = error
            break
        watch.ended = time.monotonic()

    @property
    def _path(self) -> str:
        return self.resource.path(self.namespace)

    async def _get(self, path: str, query: dict[str, str], accept: str = _JSON) -> bytes:
        for _ in range(_TRIES - 1):
            try:
                return await self.client.get(path, query, accept=accept, timeout=self.timeout)
            except UpstreamError as error:
                if not is_busy(error) or (error.retry_after or 0) > self.timeout:
                    raise
                await asyncio.sleep(error.retry_after or 1)
        return await self.client.get(path, query, accept=accept, timeout=self.timeout)

    def _read_page(self, body: bytes, listing: Listing) -> str:
        page = msgspec.json.decode(body, type=_List)
        if page.kind == "Status":
            raise UpstreamError.from_status(body)
        if listing.table and page.kind != "Table":
            raise UpstreamError("it answers with a plain list", status=406)
        metadata = page.metadata or _ListMetadata()
        listing.page_versions.append(metadata.version or "")
        objects = [row.object or {} for row in page.rows or ()] if listing.table else page.items
        listing.size += len(objects or ())
        for item in map(self._item, objects or ()):
            if listing.table and not item.name:
                continue
            if item.key in listing.items:
                listing.repeated = item.key
            listing.items[item.key] = item
        return metadata.token or ""

    def _item(self, obj: dict[str, Any]) -> Item:
        item = Item.of(obj)
        return item if self.resource.namespaced else replace(item, namespace="")

    async def _stream(self, watch: Watch, query: dict[str, str]) -> None:
        # The survey decides how long to wait, for headers too.
        async with self.client.stream(self._path, query, timeout=3600) as lines:
            watch.opened = time.monotonic()
            while batch := await lines.read():
                try:
                    for line in batch:
                        watch.add(self._event(line))
                except UNREADABLE as error:
                    watch.malformed = str(error)
                    watch.foreign = isinstance(error, _ForeignKind)
                    return
                if len(watch.events) > _MAX_EVENTS:
                    watch.abandoned = True
                    return
                await asyncio.sleep(0)  # A flood must not keep the deadline from firing.

    def _event(self, line: bytes) -> Event:
        frame = msgspec.json.decode(line, type=_Frame)
        if frame.type == "ERROR":
            raise UpstreamError.from_status(msgspec.json.encode(frame.object))
        if frame.type not in _TYPES:
            raise msgspec.ValidationError(f"its type is {frame.type[:40]!r}")
        if (kind := frame.object.get("kind")) != self.resource.kind:
            raise _ForeignKind(f"its kind is {kind!r:.40}, not {self.resource.kind}")
        item = self._item(frame.object)
        match frame.type, frame.object:
            case "BOOKMARK", {"metadata": {"annotations": {"k8s.io/initial-events-end": "true"}}}:
                return Event(frame.type, item, time.monotonic(), ends_initial_events=True)
        return Event(frame.type, item, time.monotonic())
