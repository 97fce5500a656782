"""One open watch of each kind, read in the background."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp
import grpc

from tests.harness.api import Api
from tests.harness.wait import until
from tests.security.callers import TABLE, Secured, configmaps

KINDS = ("grpc", "memory", "upstream")


class Streams:
    def __init__(self, api: Api, namespace: str) -> None:
        self.received = dict.fromkeys(KINDS, b"")
        self.ended: dict[str, str] = {}  # How, by kind.
        self._api = api
        self._namespace = namespace

    async def write(self) -> bytes:
        """Make a change that they watch, and return its name."""
        new = {"metadata": {"generateName": "change-"}}
        created = await self._api.create("configmaps", new, namespace=self._namespace)
        return created["metadata"]["name"].encode()

    async def deliver(self, kinds: tuple[str, ...] = KINDS) -> None:
        name = await self.write()
        await until(lambda: all(name in self.received[kind] for kind in kinds))

    async def read_grpc(self, muxd: Secured, token: str) -> None:
        try:
            async for message in muxd.watch(token, configmaps(self._namespace)):
                self.received["grpc"] += message.SerializeToString()
        except grpc.aio.AioRpcError as error:
            self.ended["grpc"] = error.code().name

    async def read_http(self, muxd: Secured, token: str, headers: dict[str, str]) -> None:
        path = f"/api/v1/namespaces/{self._namespace}/configmaps?watch=1"
        async with muxd.http.open(path, token, headers=headers) as response:
            kind = response.headers["X-Muxd-Served-From"]
            try:
                async for data in response.content.iter_any():
                    self.received[kind] += data
                self.ended[kind] = "closed"
            except aiohttp.ClientError:
                self.ended[kind] = "broken"


@contextlib.asynccontextmanager
async def watching(muxd: Secured, token: str, api: Api, namespace: str) -> AsyncIterator[Streams]:
    """Entered once each has delivered a change."""
    streams = Streams(api, namespace)
    async with asyncio.TaskGroup() as group:
        tasks = [
            group.create_task(streams.read_grpc(muxd, token)),
            group.create_task(streams.read_http(muxd, token, {})),
            group.create_task(streams.read_http(muxd, token, TABLE)),
        ]
        await streams.deliver()
        yield streams
        for task in tasks:
            task.cancel()
