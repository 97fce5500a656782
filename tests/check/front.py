"""A server in front of a correct one, whose subclasses change its answers."""

import contextlib
import copy
import functools
import json

import aiohttp
from aiohttp import web

from muxd.cli.kubeconfig import kubeconfig_for
from muxd.config import Address
from tests.harness.api import Api, ApiError

RESOURCE = "configmaps"
EMPTY = {"apiVersion": "v1", "kind": "ConfigMapList", "metadata": {}, "items": []}


def error(code, message="refused"):
    return {"type": "ERROR", "object": {"kind": "Status", "code": code, "message": message}}


def start_of(query):
    """The revision that a watch resumes from, or 0."""
    return 0 if "sendInitialEvents" in query else int(query.get("resourceVersion") or 0)


class Front:
    """Faithful, and adds what the simulator lacks: Tables, JSON patches and apply.

    Subclasses override `list`, `table`, `watch` and the verbs, and may raise ApiError from any.
    """

    def __init__(self, upstream):
        self._upstream = upstream
        self._applied = {}  # The annotations that the last apply of each object set.

    async def list(self, query):
        return await self.api.list(RESOURCE, **query)

    def watch(self, query):
        return self.api.watch(RESOURCE, **query)

    async def table(self, query):
        listed = await self.list(query)
        rows = [
            {"cells": [item["metadata"]["name"]], "object": {"metadata": item["metadata"]}}
            for item in listed["items"] or ()
        ]
        return {"kind": "Table", "metadata": listed["metadata"], "rows": rows}

    async def forward(self, request):
        if RESOURCE not in request.path:
            return web.json_response(await self.api.request(request.method, request.path))
        verb = {
            "GET": self.get,
            "POST": self.create,
            "PUT": self.update,
            "DELETE": self.delete,
            "PATCH": {
                "application/merge-patch+json": self.merge,
                "application/json-patch+json": self.json_patch,
                "application/apply-patch+yaml": self.apply,
            }.get(request.content_type),
        }[request.method]
        body = [await request.json()] if request.method != "GET" else []
        return web.json_response(await verb(request.path, *body))

    async def get(self, path):
        return await self.api.request("GET", path)

    async def create(self, path, obj):
        return await self.api.request("POST", path, json=obj)

    async def update(self, path, obj):
        return await self.api.request("PUT", path, json=obj)

    async def delete(self, path, options):
        return await self.api.request("DELETE", path, json=options)

    async def merge(self, path, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        return await self.api.request("PATCH", path, json=patch, headers=headers)

    async def json_patch(self, path, steps):
        obj = await Front.get(self, path)
        for step in steps:
            *parents, key = step["path"].split("/")[1:]
            parent = functools.reduce(dict.get, parents, obj)
            if step["op"] == "add":
                parent[key] = step["value"]
            elif parent.get(key) != step["value"]:
                raise ApiError(422, "a test failed", "")
        return await Front.update(self, path, obj)

    async def apply(self, path, obj):
        annotations = obj["metadata"].get("annotations", {})
        dropped = dict.fromkeys(self._applied.get(path, ()))
        self._applied[path] = list(annotations)
        patch = copy.deepcopy(obj)
        patch["metadata"]["annotations"] = dropped | annotations
        try:
            return await Front.merge(self, path, patch)
        except ApiError as refusal:
            if refusal.status != 404:
                raise
        return await self.create(path.rpartition("/")[0], obj)

    @contextlib.asynccontextmanager
    async def serving(self, kubeconfig):
        runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None)
        )
        async with Api(self._upstream) as self.api:
            await runner.setup()
            try:
                await web.TCPSite(runner, "127.0.0.1", 0).start()
                yield write_kubeconfig(kubeconfig, f"127.0.0.1:{runner.addresses[0][1]}")
            finally:
                for connection in runner.server.connections:
                    if connection.transport:
                        connection.transport.abort()
                await runner.cleanup()

    async def _handle(self, request):
        query = dict(request.query)
        try:
            if request.method != "GET" or not request.path.endswith(RESOURCE):
                return await self.forward(request)
            if "as=Table" in request.headers["Accept"]:
                return web.json_response(await self.table(query))
            if not query.pop("watch", None):
                return web.json_response(await self.list(query))
            events = self.watch(query)
        except ApiError as refusal:
            return web.Response(status=refusal.status, text=refusal.body)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with contextlib.suppress(ConnectionError, aiohttp.ClientError):
            await response.prepare(request)
            async with contextlib.aclosing(events):
                async for event in events:
                    await response.write(f"{json.dumps(event)}\n".encode())
        return response


def write_kubeconfig(path, address):
    path.write_text(kubeconfig_for(Address.parse(str(address))))
    return path


class Edits(Front):
    """Passes each event through `edit`, which drops it by returning None."""

    async def watch(self, query):
        async with contextlib.aclosing(super().watch(query)) as events:
            async for event in events:
                if event := self.edit(event, query):
                    yield event


async def emit(*events):
    for event in events:
        yield event
