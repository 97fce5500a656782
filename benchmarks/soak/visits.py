"""What clients do. A visit connects, stays a moment, and leaves in one way or another."""

import asyncio
import contextlib
import itertools
import random
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NoReturn

import grpc

from benchmarks.soak.daemon import LINGER, WRITE_TIMEOUT, Daemon
from benchmarks.soak.objects import BUSY, NAMESPACES, ON_DEMAND, QUIET, TIERS
from muxd_client import (
    AsyncClient,
    AsyncWatch,
    EventType,
    Order,
    Reference,
    Selection,
)
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views import AsyncWorker, Lookup, Manifest, Related, ViewDefinition
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.relay import Relay

_PATIENCE = 120  # A visit that takes this long is stuck, which fails the run.


def _related(primary: Manifest) -> Iterator[Lookup]:
    yield Lookup(QUIET, labels={"app": primary["metadata"]["labels"]["app"]})


def _build(primary: Manifest, related: Related) -> Iterator[Manifest]:
    yield {"metadata": {"name": primary["metadata"]["name"]}, "secrets": len(related.of(QUIET))}


_VIEW = ViewDefinition(
    group="view.soak.example",
    version="v1",
    plural="applications",
    kind="Application",
    code_version="1",
    primary=Selection(BUSY, label_selector="tier=web"),
    inputs=[QUIET],
    related=_related,
    build=_build,
    on_error=lambda primary, error: [],
)


class Visits:
    """`done` counts what happened. Any error that a visit does not expect ends the run."""

    def __init__(self, daemon: Daemon, upstream: Api, done: Counter[str]) -> None:
        self._daemon = daemon
        self._upstream = upstream
        self._done = done
        self._serial = itertools.count()

    def visitors(self) -> list[Callable[[], Awaitable[None]]]:
        """Each repeats its own kind of visit, so that the mix is the same throughout."""
        watchers = [self.grpc_watch] * 6 + [self.http_watch] * 4
        return [*watchers, self.reads, self.grpc_stop, self.http_stop, self.view, self.definition]

    async def repeat(self, visit: Callable[[], Awaitable[None]]) -> NoReturn:
        while True:
            async with asyncio.timeout(_PATIENCE):
                await visit()

    async def grpc_watch(self) -> None:
        resources = random.choice([[BUSY], [BUSY, QUIET], [_on_demand()], [BUSY, _on_demand()]])
        selections = [Selection(resource, **self._filter()) for resource in resources]
        options: dict[str, Any] = {
            "order": random.choice(list(Order)),
            "metadata_only": random.random() < 0.3,
            "include_previous": random.random() < 0.3,
        }
        cursor = None
        for _ in range(random.choice([1, 2])):
            if cursor:
                await _away()
                self._done["gRPC resumes"] += 1
            async with (
                self._route(self._daemon.grpc_port, "gRPC") as (address, leave),
                AsyncClient(address) as client,
            ):
                watch = client.watch(*selections, cursor=cursor, **options)
                await self._follow(watch)
                cursor = watch.cursor
                leave()

    async def http_watch(self) -> None:
        resource, chosen = random.choice([BUSY, BUSY, _on_demand()]), self._filter()
        query: dict[str, Any] = {
            "namespace": chosen.get("namespaces"),
            "labelSelector": chosen.get("label_selector"),
            "fieldSelector": chosen.get("field_selector"),
            "allowWatchBookmarks": True,
        }
        revision = None
        for _ in range(random.choice([1, 2])):
            if revision:
                await _away()
                self._done["HTTP resumes"] += 1
            async with (
                self._route(self._daemon.http_port, "HTTP") as (address, leave),
                Api(f"http://{address}") as api,
            ):
                seconds = random.choice([2, 60])  # Either side may be the one to end it.
                events = api.watch(
                    resource, resourceVersion=revision, timeoutSeconds=seconds, **query
                )
                async with self._stay(leave):
                    async for event in events:
                        self._done["HTTP events"] += 1
                        if event["type"] != "ERROR":
                            revision = revision_of(event["object"])

    async def reads(self) -> None:
        await asyncio.sleep(random.uniform(0, 2))
        resource = random.choice([BUSY, QUIET, _on_demand()])
        async with self._client() as client, self._api() as api:
            await client.list(resource, page_size=40)
            await client.get(Reference(QUIET, f"x{next(self._serial)}", namespace="default"))
            await client.status()
            page = await api.list(resource, limit=40)
            if token := page["metadata"].get("continue"):
                await api.list(resource, limit=40, **{"continue": token})
            with contextlib.suppress(ApiError):  # Forwarded, and never found.
                await api.get(resource, f"x{next(self._serial)}")
        self._done["rounds of lists and gets"] += 1

    async def grpc_stop(self) -> None:
        # Without probing, the client's window stays smaller than the snapshot.
        options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
        request = pb.WatchRequest(selections=[pb.Selection(resource=BUSY)]).SerializeToString()
        address = f"127.0.0.1:{self._daemon.grpc_port}"
        async with grpc.aio.insecure_channel(address, options) as channel:
            watch: Any = channel.unary_stream("/muxd.v1.MuxdService/Watch")
            call = watch(request)
            await asyncio.sleep(4 * WRITE_TIMEOUT)
            try:
                async with self._stay():
                    while await call.read():
                        pass
            except grpc.aio.AioRpcError as error:
                if "writeTimeout" not in str(error.details()):
                    raise
                self._done["stopped gRPC readers dropped"] += 1

    async def http_stop(self) -> None:
        loop = asyncio.get_running_loop()
        with socket.socket() as sock:
            sock.setblocking(False)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await loop.sock_connect(sock, ("127.0.0.1", self._daemon.http_port))
            request = f"GET /api/v1/{BUSY}?watch=1 HTTP/1.1\r\nHost: localhost\r\n\r\n"
            await loop.sock_sendall(sock, request.encode())
            await asyncio.sleep(4 * WRITE_TIMEOUT)
            async with self._stay():
                with contextlib.suppress(ConnectionResetError):
                    while await loop.sock_recv(sock, 1 << 16):
                        pass
                self._done["stopped HTTP readers dropped"] += 1

    async def view(self) -> None:
        async with self._client() as client:
            async with (
                self._route(self._daemon.grpc_port, "worker") as (address, leave),
                AsyncWorker(address, _VIEW).running(),
            ):
                await asyncio.sleep(1)
                watch = client.watch(_VIEW.name)
                while (await anext(watch)).type is not EventType.SYNCED:
                    pass
                await self._follow(watch)
                leave()
            await self._follow(watch)  # Its subscriber outstays it.

    async def definition(self) -> None:
        """A CRD is awaited, installed, used and removed, all under one subscriber."""
        resource = f"things.g{next(self._serial)}.soak.example"
        async with self._client() as client:
            watch = client.watch(resource)
            await self._follow(watch)
            await self._upstream.install_crd(resource, "Thing")
            try:
                await self._upstream.create(resource, {"metadata": {"name": "one"}})
                while (await anext(watch)).type is not EventType.ADDED:
                    pass
                async with self._api() as api:
                    with contextlib.suppress(ApiError, LookupError):
                        await api.list(resource)  # Its discovery may be a moment behind.
            finally:
                path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{resource}"
                await self._upstream.request("DELETE", path)
            for _ in range(3):
                await self._follow(watch)
        self._done["CRDs installed and removed"] += 1

    def _filter(self) -> dict[str, Any]:
        """Some selectors are shared with other visitors, and some are never seen again."""
        tier, serial = random.choice(TIERS), next(self._serial)
        choices: list[dict[str, Any]] = [
            {},
            {"namespaces": random.choice(NAMESPACES)},
            {"label_selector": f"tier={tier}"},
            {"label_selector": f"tier={tier},visit!={serial}"},
            {"field_selector": f"metadata.name=n{serial}"},
        ]
        return random.choice(choices)

    async def _follow(self, watch: AsyncWatch) -> None:
        async with self._stay():
            async for event in watch:
                self._done["gRPC resets" if event.type is EventType.RESET else "gRPC events"] += 1

    @contextlib.asynccontextmanager
    async def _stay(self, leave: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """One stay in five ends within 50 ms, while muxd may still be starting a source."""
        loop = asyncio.get_running_loop()
        seconds = random.uniform(0, random.choice([0.05, 6, 6, 6, 6]))

        def end() -> None:
            leave()
            stay.reschedule(0)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as stay:
                timer = loop.call_later(seconds, end)
                try:
                    yield
                finally:
                    timer.cancel()

    @contextlib.asynccontextmanager
    async def _route(self, port: int, who: str) -> AsyncIterator[tuple[str, Callable[[], None]]]:
        """An address, and what to call just before leaving, which may cut the connection."""
        if random.random() < 0.5:
            yield f"127.0.0.1:{port}", lambda: None
            self._done[f"{who} connections closed"] += 1
        else:
            async with Relay(port) as relay:
                yield relay.address, relay.close
            self._done[f"{who} connections cut"] += 1

    def _client(self) -> AsyncClient:
        return AsyncClient(f"127.0.0.1:{self._daemon.grpc_port}")

    def _api(self) -> Api:
        return Api(f"http://127.0.0.1:{self._daemon.http_port}")


def _on_demand() -> str:
    return random.choice(ON_DEMAND)


async def _away() -> None:
    """Sometimes for long enough that a source stops, or that history moves on."""
    await asyncio.sleep(random.choices([0, 2 * LINGER, 30], [10, 9, 1])[0])
