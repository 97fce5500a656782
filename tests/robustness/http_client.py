"""A client of the Kubernetes API that lists, watches and relists as a reflector does."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from tests.harness.api import Object, lines, revision_of
from tests.robustness.recorder import Recorder
from tests.robustness.replica import Replica
from tests.robustness.workload import path_of

# 404 is for a view whose worker has yet to register. 401 and 429 are passed on from upstream.
_WORTH_RETRYING = (401, 404, 429, 500, 502, 503, 504)
_WATCH_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}


class _Refused(Exception):
    def __init__(self, status: int, message: str, *, forwarded: bool = False) -> None:
        super().__init__(f"{status} {message}")
        self.status = status
        # What kube-apiserver itself answers, such as 403 while it starts, is not muxd's doing.
        self.final = not forwarded and status not in (410, *_WORTH_RETRYING)


class HttpRecorder(Recorder):
    _revision = 0  # Where to resume, once it has a snapshot.

    async def run(self) -> None:
        for index, count in self._stays():
            try:
                await self._visit(self._replicas[index], count)
                self._record("RESUME")
                continue
            except _Refused as refusal:
                if refusal.status == 410 and self._revision:
                    self._revision = 0
                    self._record("RESET", message=str(refusal))
                elif refusal.final:
                    self._record("ERROR", message=str(refusal))
                    return
                self._record("RESUME", message=str(refusal))
            # A forwarded watch passes on whatever the proxy garbles.
            except (aiohttp.ClientError, OSError, ValueError) as error:
                self._record("RESUME", message=repr(error)[:200])
            await asyncio.sleep(0.3)

    async def _visit(self, replica: Replica, count: int) -> None:
        async with aiohttp.ClientSession(
            "http://localhost",
            connector=aiohttp.UnixConnector(str(replica.http_socket)),
            timeout=aiohttp.ClientTimeout(sock_read=15),
        ) as session:
            if not self._revision and self.subscription.client == "http":
                await self._list(session)
            await self._watch(session, count)

    async def _list(self, session: aiohttp.ClientSession) -> None:
        items: list[Object] = []
        token = ""
        while True:
            async with self._get(session, {"limit": 5, "continue": token}) as response:
                page = await response.json()
            # The items of a built-in list do not state their type.
            head = {"apiVersion": page["apiVersion"], "kind": page["kind"].removesuffix("List")}
            items += [head | item for item in page["items"]]
            if not (token := page["metadata"].get("continue")):
                break
        self._synced(items, revision_of(page))

    async def _watch(self, session: aiohttp.ClientSession, count: int) -> None:
        (resource,) = self.subscription.resources
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": self._random.randint(3, 8),
            **({"resourceVersion": self._revision} if self._revision else _WATCH_LIST),
        }
        initial: list[Object] = []
        async with self._get(session, query) as response:
            async for line in lines(response.content):
                event = json.loads(line)
                kind, obj = event["type"], event["object"]
                if kind == "ERROR":
                    raise _Refused(obj["code"], obj["message"])
                if self._revision:
                    self._revision = revision_of(obj)
                    self._record(
                        kind, resource, self._revision, obj if kind != "BOOKMARK" else None
                    )
                elif kind == "BOOKMARK":
                    self._synced(initial, revision_of(obj))
                else:
                    initial.append(obj)
                await self._reading.wait()
                if (count := count - 1) == 0:
                    return

    def _synced(self, objects: list[Object], revision: int) -> None:
        (resource,) = self.subscription.resources
        for obj in objects:
            self._record("ADDED", resource, revision_of(obj), obj, in_snapshot=True)
        self._record("SYNCED", revision=revision)
        self._revision = revision

    @contextlib.asynccontextmanager
    async def _get(
        self, session: aiohttp.ClientSession, query: dict[str, Any]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        wanted = self.subscription
        path = path_of(wanted.resources[0], wanted.namespace)
        async with session.get(path, params=query | {"labelSelector": wanted.selector}) as response:
            if response.status != 200:
                forwarded = response.headers.get("X-Muxd-Served-From") == "upstream"
                raise _Refused(response.status, (await response.text())[:200], forwarded=forwarded)
            yield response
