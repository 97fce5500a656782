"""The server: it records each request, applies the faults, and routes what is left."""

import json
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from aiohttp import web

from muxd.sim.cluster import Cluster
from muxd.sim.discovery import discover
from muxd.sim.endpoint import Endpoint
from muxd.sim.faults import Faults
from muxd.sim.listener import Listener
from muxd.sim.options import ListOptions
from muxd.sim.reads import get_object, list_objects
from muxd.sim.request import Request
from muxd.sim.status import StatusError, json_response
from muxd.sim.stream import Stream, abort
from muxd.sim.watch import Watch
from muxd.sim.writes import write

_REQUESTS_KEPT = 10_000


class Simulator:
    """A cluster on a free loopback port, for the length of an `async with` block.

    The arguments are also attributes, which may be changed while it runs:

    - `tokens`: the bearer tokens to accept, or None to ask for none.
    - `bookmark_interval`: seconds between bookmarks, for watches opened from now on.
    - `catch_up_timeout`: how long a read waits for a future revision before it fails with 504.
    - `aggregated_discovery`: whether to offer it, as servers do from Kubernetes 1.30.
    """

    url: str
    faults: Faults

    def __init__(
        self,
        *,
        tokens: Iterable[str] | None = None,
        bookmark_interval: float = 60.0,
        catch_up_timeout: float = 3.0,
        aggregated_discovery: bool = True,
    ) -> None:
        self.tokens = None if tokens is None else set(tokens)
        self.bookmark_interval = bookmark_interval
        self.catch_up_timeout = catch_up_timeout
        self.aggregated_discovery = aggregated_discovery
        self.cluster = Cluster()
        self.requests: deque[Request] = deque(maxlen=_REQUESTS_KEPT)

    async def __aenter__(self) -> Self:
        self._listener = Listener(self._handle)
        self.url = self._listener.url
        self.faults = Faults(self.cluster, self._listener)
        self._listener.listen()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._listener.close()

    def open_watches(self, resource: str | None = None) -> int:
        """How many watches of a resource, or of any, have a client connected."""
        return len(self.faults.watches(resource))

    def write_kubeconfig(
        self, path: Path | str, *, token: str | None = None, token_file: Path | str | None = None
    ) -> Path:
        user = {"token": token} if token else {"tokenFile": str(token_file)} if token_file else {}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sim", "cluster": {"server": self.url}}],
            "users": [{"name": "sim", "user": user}],
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim"}}],
            "current-context": "sim",
        }
        path = Path(path)
        path.write_text(json.dumps(config, indent=2) + "\n")
        return path

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        request = Request.of(http)
        self.requests.append(request)
        if self.faults.is_offline:
            abort(http)
            return web.Response()
        try:
            self._authenticate(http)
            rule = self.faults.take_rule(request)
            if rule is None:
                return await self._route(request, http)
            if rule.answer == "truncated":
                return await _truncate(http, await self._list(request))
            return rule.answer()
        except StatusError as error:
            return error.response()

    def _authenticate(self, http: web.BaseRequest) -> None:
        scheme, _, token = http.headers.get("Authorization", "").partition(" ")
        if self.tokens is not None and (scheme.lower() != "bearer" or token not in self.tokens):
            raise StatusError(401, "Unauthorized")

    async def _route(self, request: Request, http: web.BaseRequest) -> web.StreamResponse:
        if not request.resource:
            return discover(self.cluster.types, request, aggregated=self.aggregated_discovery)
        match request.verb:
            case "get":
                return json_response(await get_object(self._endpoint(request), request))
            case "list":
                return json_response(await self._list(request))
            case "watch":
                return await self._watch(request, http)
            case _:
                return await write(self.cluster, self._endpoint(request), request, http)

    async def _list(self, request: Request) -> bytes:
        endpoint = self._endpoint(request)
        body = await list_objects(endpoint, ListOptions(request, endpoint.resource))
        await self.faults.until_lists_pass(request.resource)
        return body

    async def _watch(self, request: Request, http: web.BaseRequest) -> web.StreamResponse:
        endpoint = self._endpoint(request)
        watch = Watch(
            endpoint,
            ListOptions(request, endpoint.resource),
            Stream(http),
            watch_list=self.faults.watch_list_mode(request.resource),
            bookmarks_enabled=lambda: self.faults.sends_bookmarks(request.resource),
        )
        with self.faults.applied_to(watch):
            return await watch.serve(self.bookmark_interval)

    def _endpoint(self, request: Request) -> Endpoint:
        return Endpoint(self.cluster, request, catch_up_timeout=self.catch_up_timeout)


async def _truncate(http: web.BaseRequest, body: bytes) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(http)
    await response.write(body[: len(body) // 2])
    abort(http)
    return response
