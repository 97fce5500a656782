"""Relays requests to the API server. Discovery gains views, and is kept for when that is gone."""

import asyncio
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict

from muxd.aio.tasks import Supervisor
from muxd.api.errors import Unreachable
from muxd.api.request import Caller
from muxd.api.resource import Resource
from muxd.auth import StreamPermit
from muxd.config import Config
from muxd.hub import Hub
from muxd.shim.copies import Copies, Copy, key_of
from muxd.shim.render import SERVED_FROM, from_memory
from muxd.shim.request import RequestPath
from muxd.shim.status import StatusError
from muxd.shim.stream import Stream

# Only these pass, so that nothing can speak for the caller or for muxd by accident.
_REQUEST_HEADERS = (
    "Accept",
    "Accept-Encoding",
    "Content-Type",
    "If-Modified-Since",
    "If-None-Match",
    "Kubectl-Command",
    "Kubectl-Session",
    "User-Agent",  # The default field manager of a write comes from it.
    "Via",
)
_RESPONSE_HEADERS = (
    "Audit-Id",
    "Cache-Control",
    "Content-Encoding",
    "Content-Length",
    "Content-Type",
    "ETag",
    "Expires",
    "Last-Modified",
    "Location",
    "Retry-After",
    "Vary",
    "Warning",
    "X-Content-Type-Options",
)


class Call(NamedTuple):
    request: web.BaseRequest
    target: RequestPath
    caller: Caller
    permit: StreamPermit | None = None  # If the answer is a stream.


class Forwarder:
    def __init__(self, hub: Hub, config: Config, tasks: Supervisor) -> None:
        self._hub = hub
        self._config = config
        self._via = f"1.1 muxd-{secrets.token_hex(4)}"
        self._copies = Copies(hub, self._via)
        hub.on_use = self._copies.cover
        tasks.keep(self._copies.keep, "discovery copies")

    async def forward(self, call: Call) -> web.StreamResponse:
        """As the caller, if it has a token. Upstream then decides what it may do."""
        request, target, caller, permit = call
        if self._via in ",".join(request.headers.getall("Via", ())):
            raise StatusError(508, "muxd's kubeconfig points at muxd itself")
        headers = [(name, v) for name in _REQUEST_HEADERS for v in request.headers.getall(name, ())]
        headers.append(("Via", self._via))
        if request.method == "GET" and _is_copied(target, request.headers.get("Accept", "")):
            return await self._discovery(call, headers)
        body = await _body(request, self._config)
        if permit and request.transport:
            transport = request.transport
            permit.enforce(lambda _: transport.abort())
        answer = await self._hub.forward(request.method, target.url, headers, body, caller.token)
        async with answer:
            return await self._relay(request, answer)

    async def _relay(
        self, request: web.BaseRequest, answer: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        stream = Stream(request, self._config.write_timeout)
        await stream.open(_passed(answer), answer.status)
        try:
            async for data in answer.content.iter_any():
                await stream.write(data)
        except aiohttp.ClientError:
            stream.abort()
        return await stream.finish()

    async def _discovery(self, call: Call, headers: list[tuple[str, str]]) -> web.StreamResponse:
        request, target, caller, _ = call
        aggregated = "as=APIGroupDiscoveryList" in request.headers.get("Accept", "")
        key = key_of(target.path, aggregated=aggregated and len(target.segments) == 1)
        views = views_under(target.segments, self._hub.views())
        # Upstream's validators say nothing about views.
        dropped = ("Accept-Encoding", *(("If-None-Match", "If-Modified-Since") if views else ()))
        headers = [header for header in headers if header[0] not in dropped]
        try:
            answer, body = await self._copies.fetch(key, target.url, headers, caller.token)
            if not views or answer.status not in (200, 404):
                return web.Response(status=answer.status, body=body, headers=_passed(answer))
            trouble = ""
        except Unreachable as error:
            if not self._copies.get(key) and not (views and len(target.segments) > 1):
                raise
            trouble = str(error)
        copy = self._copies.get(key) or Copy("application/json", b"")
        body = with_views(target.segments, copy.body, views) if views else copy.body
        told = from_memory(trouble) | {"Content-Type": copy.content_type}
        return web.Response(body=body, headers=told)


async def _body(request: web.BaseRequest, config: Config) -> bytes:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        async with asyncio.timeout(config.request_timeout):
            return await request.read()
    except TimeoutError:
        raise StatusError(408, "the request took too long to arrive (requestTimeout)") from None
    except web.HTTPRequestEntityTooLarge:
        raise StatusError(413, "the request is too large (maxRequestBytes)") from None
    except web.RequestPayloadError:
        raise StatusError(400, "the request's body is cut short or wrongly encoded") from None


def _is_copied(target: RequestPath, accept: str) -> bool:
    takes_json = not accept or "application/json" in accept or "*/*" in accept
    return not target.plural and target.segments[:1] != ("openapi",) and takes_json


def _passed(answer: aiohttp.ClientResponse) -> CIMultiDict[str]:
    headers = [(name, v) for name in _RESPONSE_HEADERS for v in answer.headers.getall(name, ())]
    return CIMultiDict([*headers, (SERVED_FROM, "upstream")])


_Document = dict[str, Any]
_VERBS = ["get", "list", "watch"]


def views_under(segments: tuple[str, ...], views: Sequence[Resource]) -> list[Resource]:
    """The views that the document at a path must show."""
    return [
        v for v in views if segments and ("apis", v.group, v.version)[: len(segments)] == segments
    ]


def with_views(segments: tuple[str, ...], body: bytes, views: Sequence[Resource]) -> bytes:
    """The document, or an empty one of its kind, with views added."""
    document: _Document = msgspec.json.decode(body) if body else {"apiVersion": "v1"}
    for view in views:
        if len(segments) == 3:
            document |= {"kind": "APIResourceList", "groupVersion": view.api_version}
            _entry(document, "resources", name=view.plural).update(
                singularName=view.kind.lower(),
                namespaced=view.namespaced,
                kind=view.kind,
                verbs=_VERBS,
            )
        elif len(segments) == 2:
            document |= {"kind": "APIGroup", "name": view.group}
            _add_version(document, view)
        elif document.get("kind") == "APIGroupDiscoveryList":
            _add_aggregated(document, view)
        else:
            _add_version(_entry(document, "groups", name=view.group), view)
    return msgspec.json.encode(document)


def _add_version(group: _Document, view: Resource) -> None:
    version = _entry(group, "versions", groupVersion=view.api_version, version=view.version)
    group.setdefault("preferredVersion", version)


def _add_aggregated(document: _Document, view: Resource) -> None:
    items = document["items"] = document.get("items") or []
    group = next((item for item in items if item["metadata"].get("name") == view.group), None)
    if group is None:
        items.append(group := {"metadata": {"name": view.group}})
    version = _entry(group, "versions", version=view.version)
    version.setdefault("freshness", "Current")
    _entry(version, "resources", resource=view.plural).update(
        responseKind={"group": view.group, "version": view.version, "kind": view.kind},
        scope="Namespaced" if view.namespaced else "Cluster",
        singularResource=view.kind.lower(),
        verbs=_VERBS,
    )


def _entry(parent: _Document, key: str, **identity: str) -> _Document:
    """The entry of a list that has these members, added if there is none."""
    entries: list[_Document] = parent.get(key) or []
    parent[key] = entries
    found = next((entry for entry in entries if identity.items() <= entry.items()), None)
    if found is None:
        entries.append(found := dict(identity))
    return found
