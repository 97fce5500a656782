"""Creates, changes and deletes copies of a manifest, under names that nothing else has."""

import asyncio
import json
import secrets
import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

import aiohttp
import msgspec

from muxd.api.record import key_of
from muxd.api.resource import Resource
from muxd.api.upstream import UpstreamError
from muxd.check.answers import Item
from muxd.check.evidence import Sighting
from muxd.check.manifest import Template
from muxd.check.probe import UNREADABLE
from muxd.kube.client import Client

_SEEDS = 4
_ROUNDS = 3
_TRIES = 3
_TIMEOUT = 10.0
_ANNOTATION = "muxd-check"


class Writer:
    def __init__(
        self, client: Client, resource: Resource, template: Template, namespace: str
    ) -> None:
        self.sightings: list[Sighting] = []
        self.notes: list[str] = []
        self._client = client
        self._body = template.body
        chosen = namespace or template.namespace or "default"
        self._namespace = chosen if resource.namespaced else ""
        self._path = replace(resource, version=template.version).path(self._namespace)
        self._prefix = f"muxd-check-{secrets.token_hex(4)}"
        self._made = 0
        # What may exist because of us, by name. None until its creation has been confirmed.
        self._mine: dict[str, Item | None] = {}
        self._creation: asyncio.Task[None] | None = None

    @property
    def alive(self) -> list[Item]:
        return [item for item in self._mine.values() if item]

    async def seed(self) -> None:
        """Give the first list something to show. Raises UpstreamError."""
        for _ in range(_SEEDS):
            await self._create()

    async def churn(self) -> None:
        """Write in quick succession, which is when merged streams overtake each other."""
        *kept, doomed = self._mine
        for turn in range(_ROUNDS):
            # Against the order of names, so that a list's order cannot pass for time's.
            for name in reversed(kept):
                await self._attempt("modify", self._modify(name, f"{turn}"))
            changes = [self._attempt("modify", self._modify(n, f"{turn}+")) for n in kept]
            await asyncio.gather(*changes)
            if turn == 1:
                await self._attempt("create", self._create())
                await self._attempt("delete", self._delete(doomed))
        await self._attempt("modify", self._modify(kept[0], "last"))

    async def clean_up(self) -> list[str]:
        """Delete all that was created. Returns what may be left, and why."""
        if self._creation:  # A deletion must not overtake it.
            await asyncio.gather(self._creation, return_exceptions=True)

        async def remove(name: str) -> str:
            for _ in range(_TRIES):
                try:
                    await self._delete(name)
                    return ""
                except UpstreamError as error:
                    problem = f"{key_of(self._namespace, name)} ({error})"
                    await asyncio.sleep(0.3)
            return problem

        return [left for left in await asyncio.gather(*map(remove, [*self._mine])) if left]

    async def _attempt(self, verb: str, write: Awaitable[None]) -> None:
        try:
            await write
        except UpstreamError as error:
            if not any(note.startswith(f"Could not {verb}") for note in self.notes):
                self.notes.append(f"Could not {verb} an object: {error}")

    async def _create(self) -> None:
        self._made += 1
        # Once sent it may take effect, so an interruption has to wait for the answer.
        self._creation = asyncio.create_task(self._post(f"{self._prefix}-{self._made}"))
        await asyncio.shield(self._creation)

    async def _post(self, name: str) -> None:
        metadata = self._body["metadata"] | {"name": name}
        if self._namespace:
            metadata["namespace"] = self._namespace
        self._mine[name] = None
        try:
            await self._write("POST", "", self._body | {"metadata": metadata}, name)
        except UpstreamError as error:
            if 400 <= error.status < 500:  # Nothing was made. After a 409, it is not even ours.
                del self._mine[name]
            raise

    async def _modify(self, name: str, mark: str) -> None:
        change: dict[str, Any] = {"annotations": {_ANNOTATION: mark}}
        if (item := self._mine.get(name)) and item.uid:
            change["uid"] = item.uid  # It cannot be changed, and so acts as a precondition.
        try:
            await self._write("PATCH", f"/{name}", {"metadata": change}, name)
        except UpstreamError as error:
            if error.status not in (405, 415):
                raise
            obj = await self._send("GET", f"/{name}", None)
            metadata = obj.get("metadata")
            if not isinstance(metadata, dict):
                raise
            await self._write("PUT", f"/{name}", obj | {"metadata": metadata | change}, name)

    async def _delete(self, name: str) -> None:
        options: dict[str, Any] = {"apiVersion": "v1", "kind": "DeleteOptions"}
        options["propagationPolicy"] = "Background"  # A Job would otherwise orphan its Pods.
        if (item := self._mine[name]) and item.uid:
            options["preconditions"] = {"uid": item.uid}
        key = key_of(self._namespace, name)
        try:
            match await self._send("DELETE", f"/{name}", options):
                case {"metadata": {"deletionTimestamp": str(), "finalizers": [_, *_]}}:
                    self.notes.append(f"{key} was deleted, and waits for its finalizers.")
        except UpstreamError as error:
            if error.status != 404 and not (error.status == 409 and await self._is_replaced(name)):
                raise
        del self._mine[name]

    async def _is_replaced(self, name: str) -> bool:
        match await self._send("GET", f"/{name}", None), self._mine[name]:
            case {"metadata": {"uid": str(uid)}}, Item() as item:
                return uid != item.uid
        return False

    async def _write(self, method: str, suffix: str, body: dict[str, Any], name: str) -> None:
        began = time.monotonic()
        try:
            item = Item.of(await self._send(method, suffix, body))
        except UNREADABLE:
            return
        if item.name == name:
            self._mine[name] = self._mine.get(name) or item
            self.sightings.append(Sighting(item, began, time.monotonic(), "a write"))

    async def _send(self, method: str, suffix: str, body: object) -> dict[str, Any]:
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = [("Accept", "application/json"), ("Content-Type", form)]
        data = b"" if body is None else json.dumps(body).encode()
        for attempt in reversed(range(_TRIES)):
            response = await self._client.relay(
                method, self._path + suffix, headers, data, _TIMEOUT
            )
            try:
                async with response, asyncio.timeout(_TIMEOUT):
                    answer = await response.read()
            except (aiohttp.ClientError, OSError):
                raise UpstreamError(f"the answer to {method} was cut short") from None
            if response.status != 429 or not attempt:
                break
            await asyncio.sleep(1)
        if response.status >= 300:
            raise UpstreamError.from_status(answer, status=response.status)
        try:
            return msgspec.json.decode(answer, type=dict[str, Any])
        except UNREADABLE:
            return {}
