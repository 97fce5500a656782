"""Creates, changes and deletes copies of a manifest, under names that nothing else has."""

import asyncio
import json
import secrets
import time
import uuid
from collections.abc import Awaitable, Coroutine
from dataclasses import replace
from typing import Any

import aiohttp
import msgspec

from muxd.api.record import key_of
from muxd.api.resource import Resource
from muxd.api.upstream import UpstreamError
from muxd.check.answers import Item
from muxd.check.attempts import Marks
from muxd.check.evidence import Sighting
from muxd.check.manifest import Template
from muxd.check.probe import UNREADABLE
from muxd.kube.client import Client

_SEEDS = 4
_ROUNDS = 3
_TRIES = 3
_TIMEOUT = 10.0
_JSON = "application/json"

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
APPLY = "application/apply-patch+yaml"
MARK = "muxd-check"
_BYSTANDER = f"{MARK}-kept"  # No write names it, so each has to leave it.

Object = dict[str, Any]


class _Replaced(UpstreamError):
    pass


class Writer:
    def __init__(
        self, client: Client, resource: Resource, template: Template, namespace: str
    ) -> None:
        self.sightings: list[Sighting] = []
        self.notes: list[str] = []
        self.place = "annotations"  # Where in the metadata the marks go.
        self.keeps_marks = False
        self.wrong_uid = str(uuid.uuid4())
        self._client = client
        self._body = template.body
        chosen = namespace or template.namespace or "default"
        self._namespace = chosen if resource.namespaced else ""
        self._path = replace(resource, version=template.version).path(self._namespace)
        self._prefix = f"muxd-check-{secrets.token_hex(4)}"
        self._made = 0
        # What may exist because of us, by name. None until its creation has been confirmed.
        self._mine: dict[str, Item | None] = {}
        self._in_flight: set[asyncio.Task[Object]] = set()

    @property
    def alive(self) -> list[Item]:
        return [item for item in self._mine.values() if item]

    async def seed(self) -> None:
        """Give the first list something to show. Raises UpstreamError."""
        for _ in range(_SEEDS):
            await self.create()
        if self.alive and not self.keeps_marks:
            self.place = "labels"

    async def churn(self) -> None:
        """Write in quick succession, which is when merged streams overtake each other."""
        *kept, doomed = self._mine
        for turn in range(_ROUNDS):
            # Against the order of names, so that a list's order cannot pass for time's.
            for name in reversed(kept):
                await self._attempt("modify", self.modify(name, f"{turn}"))
            changes = [self._attempt("modify", self.modify(n, f"{turn}b")) for n in kept]
            await asyncio.gather(*changes)
            if turn == 1:
                await self._attempt("create", self.create())
                await self._attempt("delete", self._delete(doomed))
        await self._attempt("modify", self.modify(kept[0], "last"))

    async def clean_up(self) -> list[str]:
        """Delete all that was created. Returns what may be left, and why."""
        # A deletion must not overtake a write that can create.
        await asyncio.gather(*self._in_flight, return_exceptions=True)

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

    async def create(self, *, by_apply: bool = False) -> str:
        """Returns the name."""
        self._made += 1
        name = f"{self._prefix}-{self._made}"
        await self._to_its_end(self._create(name, by_apply))
        return name

    async def read(self, name: str) -> Object | None:
        """None if it is gone. Raises UpstreamError, also if the name is now someone else's."""
        try:
            obj = await self._send("GET", f"/{name}", None)
            uid = Item.of(obj).uid
        except UpstreamError as error:
            if error.status == 404:
                return None
            raise
        except UNREADABLE as error:
            raise UpstreamError(f"the answer to GET is no object: {error}") from None
        if not obj.get("metadata"):
            raise UpstreamError("the answer to GET is no object")
        if (item := self._mine.get(name)) and item.uid and uid not in (item.uid, self.wrong_uid):
            raise _Replaced(f"someone else replaced {name}")
        return obj

    async def modify(self, name: str, mark: str) -> None:
        change = self.identity(name) | {self.place: {MARK: mark}}
        try:
            await self.patch(name, MERGE, {"metadata": change})
        except UpstreamError as error:
            if error.status not in (405, 415) or not (obj := await self.read(name)):
                raise
            await self.update(name, self.marked(obj, mark))

    async def update(self, name: str, obj: Object) -> Object:
        return await self._to_its_end(self._write("PUT", name, obj))

    async def patch(self, name: str, form: str, body: object) -> Object:
        return await self._to_its_end(self._write("PATCH", name, body, form))

    async def apply(self, name: str, marks: Marks) -> Object:
        """Names nothing but the marks, so that all else has to stay."""
        metadata = self._address(name) | self.identity(name) | {self.place: marks}
        head = {key: self._body[key] for key in ("apiVersion", "kind")}
        return await self.patch(name, APPLY, head | {"metadata": metadata})

    async def delete(self, name: str, preconditions: Object) -> Object:
        """The name stays on the list for `clean_up`, whatever the server claims."""
        options: Object = {"apiVersion": "v1", "kind": "DeleteOptions"}
        options["propagationPolicy"] = "Background"  # A Job would otherwise orphan its Pods.
        if preconditions:
            options["preconditions"] = preconditions
        return await self._send("DELETE", f"/{name}", options)

    async def delete_if_ours(self, name: str) -> Object:
        try:
            return await self.delete(name, self.identity(name))
        except UpstreamError as error:
            if error.status not in (400, 409, 422, 500) or not self.identity(name):
                raise
        obj = await self.read(name)  # This raises if the refusal was right.
        if obj is None or obj["metadata"].get("deletionTimestamp"):
            return obj or {}
        return await self.delete(name, {})  # The server mishandles preconditions.

    def identity(self, name: str) -> Object:
        """A UID cannot be changed, and so keeps a write from another object of this name."""
        item = self._mine.get(name)
        return {"uid": item.uid} if item and item.uid else {}

    def marks(self, obj: Object) -> Marks:
        return {key: str(value) for key, value in self.held(obj).items() if key.startswith(MARK)}

    def marked(self, obj: Object, mark: str, **metadata: str) -> Object:
        change = metadata | {self.place: self.held(obj) | {MARK: mark}}
        return obj | {"metadata": obj["metadata"] | change}

    def held(self, obj: Object) -> Object:
        """All that is where the marks go."""
        metadata = obj.get("metadata")
        held = metadata.get(self.place) if isinstance(metadata, dict) else None
        return held if isinstance(held, dict) else {}

    async def _attempt(self, verb: str, write: Awaitable[object]) -> None:
        try:
            await write
        except UpstreamError as error:
            if not any(note.startswith(f"Could not {verb}") for note in self.notes):
                self.notes.append(f"Could not {verb} an object: {error}")

    async def _to_its_end(self, write: Coroutine[Any, Any, Object]) -> Object:
        """Once sent it may take effect, so after an interruption `clean_up` waits for it."""
        task = asyncio.create_task(write)
        self._in_flight.add(task)
        return await asyncio.shield(task)

    def _address(self, name: str) -> Object:
        return {"name": name} | ({"namespace": self._namespace} if self._namespace else {})

    async def _create(self, name: str, by_apply: bool) -> Object:
        marks = self.held(self._body) | {MARK: "new", _BYSTANDER: "yes"}
        metadata = self._body["metadata"] | self._address(name) | {self.place: marks}
        body = self._body | {"metadata": metadata}
        self._mine[name] = None
        try:
            if by_apply:
                return await self._write("PATCH", name, body, APPLY)
            return await self._write("POST", name, body)
        except UpstreamError as error:
            if 400 <= error.status < 500:  # Nothing was made. After a 409, it is not even ours.
                del self._mine[name]
            raise

    async def _delete(self, name: str) -> None:
        try:
            answer = await self.delete_if_ours(name)
        except _Replaced:
            answer = {}
        except UpstreamError as error:
            if error.status != 404:
                raise
            answer = {}
        match answer:
            case {"metadata": {"deletionTimestamp": str(), "finalizers": [_, *_]}}:
                key = key_of(self._namespace, name)
                self.notes.append(f"{key} was deleted, and waits for its finalizers.")
        del self._mine[name]

    async def _write(self, method: str, name: str, body: object, form: str = _JSON) -> Object:
        suffix = "" if method == "POST" else f"/{name}"
        if form == APPLY:
            suffix += f"?fieldManager={MARK}-apply&force=true"
        began = time.monotonic()
        answer = await self._send(method, suffix, body, form)
        try:
            item = Item.of(answer)
        except UNREADABLE:
            return {}
        if item.name == name:
            self._mine[name] = self._mine.get(name) or item
            self.sightings.append(Sighting(item, began, time.monotonic(), "a write"))
            self.keeps_marks |= MARK in self.marks(answer)
        return answer

    async def _send(self, method: str, suffix: str, body: object, form: str = _JSON) -> Object:
        headers = [("Accept", _JSON), ("Content-Type", form)]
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
