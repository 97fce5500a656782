"""The calls."""

from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

import grpc

from muxd_client._aio.watch import AsyncWatch
from muxd_client._channel import options, target
from muxd_client._errors import MuxdError, OutOfRangeError, translate
from muxd_client._query import (
    Consistency,
    Order,
    Reference,
    Selection,
    encode_consistency,
    encode_order,
    encode_references,
    encode_selections,
)
from muxd_client._results import GetResult, ListResult, decode_get, decode_list
from muxd_client._status import Status, decode_status
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub

T = TypeVar("T")

_LIST_RESTARTS = 2


class _Connection:
    def __init__(self, address: str) -> None:
        self.channel = grpc.aio.insecure_channel(target(address), options(address))
        self.muxd: Any = MuxdServiceStub(self.channel)  # type: ignore[no-untyped-call]
        # Its answer is never decoded, which spares a dependency on the health service's messages.
        self.health_check: Any = self.channel.unary_unary("/grpc.health.v1.Health/Check")


class AsyncClient:
    """A connection to muxd at `host:port` or `unix:PATH`, dialled on first use.

    `timeout` is the deadline in seconds of each request but a watch, unless the call names its
    own. Calls raise `MuxdError`. Only a watch retries by itself.
    """

    def __init__(self, address: str, *, timeout: float = 30.0) -> None:
        self._address = address
        self._timeout = timeout
        self._connection: _Connection | None = None
        self._watches: weakref.WeakSet[AsyncWatch] = weakref.WeakSet()
        self._closed = False

    def watch(
        self,
        *selections: Selection | str,
        order: Order | None = None,
        cursor: str | None = None,
        now: bool = False,
        after_revision: int | None = None,
        minimum_revision: int | None = None,
        metadata_only: bool = False,
        include_previous: bool = False,
        on_connect: Callable[[], object] | None = None,
        on_disconnect: Callable[[MuxdError], object] | None = None,
    ) -> AsyncWatch:
        """Follow the changes of several resources, by default in revision order.

        It continues after `cursor` if that is not empty. Otherwise it starts `now`, or
        `after_revision`, or with a snapshot, which is no older than `minimum_revision`.

        `on_connect` is called when muxd first answers on a stream, and `on_disconnect` for each
        failed stream or attempt that will be retried. What they raise reaches the reader.
        """
        if now + (after_revision is not None) + (minimum_revision is not None) > 1:
            raise ValueError("now, after_revision and minimum_revision exclude one another")
        request = pb.WatchRequest(
            selections=encode_selections(selections),
            order=encode_order(order),
            now=now or None,
            after_revision=after_revision,
            minimum_revision=minimum_revision,
            metadata_only=metadata_only,
            include_previous=include_previous,
        )
        if cursor:
            request.cursor = cursor
        watch = AsyncWatch(
            request,
            address=self._address,
            dial=lambda request: self._dial().muxd.Watch(request),
            on_connect=on_connect,
            on_disconnect=on_disconnect,
        )
        self._watches.add(watch)
        return watch

    async def list(
        self,
        *selections: Selection | str,
        order: Order | None = None,
        consistency: Consistency | None = None,
        metadata_only: bool = False,
        page_size: int = 0,
        timeout: float | None = None,
    ) -> ListResult:
        """Read several resources at one revision. The deadline is for each page."""
        request = pb.ListRequest(
            selections=encode_selections(selections),
            order=encode_order(order),
            consistency=encode_consistency(consistency),
            metadata_only=metadata_only,
            page_size=page_size,
        )
        pages: list[pb.ListResponse] = []
        restarts = 0
        while not pages or pages[-1].next_page_token:
            request.page_token = pages[-1].next_page_token if pages else ""
            try:
                pages.append(await self._call(self._dial().muxd.List, request, timeout))
            except OutOfRangeError:
                # The list's revision left muxd's history between two pages.
                if not pages or restarts == _LIST_RESTARTS:
                    raise
                pages, restarts = [], restarts + 1
        return decode_list(pages)

    async def get(
        self,
        *references: Reference,
        consistency: Consistency | None = None,
        metadata_only: bool = False,
        timeout: float | None = None,
    ) -> GetResult:
        """Read several objects at one revision."""
        request = pb.GetRequest(
            references=encode_references(references),
            consistency=encode_consistency(consistency),
            metadata_only=metadata_only,
        )
        return decode_get(await self._call(self._dial().muxd.Get, request, timeout))

    async def progress(
        self, *selections: Selection | str, revision: int = 0, timeout: float | None = None
    ) -> int:
        """Prove resources complete through a revision, by default the cluster's current one.

        Returns the revision proved. Their watches get a BOOKMARK at or past it.
        """
        request = pb.ProgressRequest(selections=encode_selections(selections), revision=revision)
        response: pb.ProgressResponse = await self._call(
            self._dial().muxd.Progress, request, timeout
        )
        return response.revision

    async def status(self, *, timeout: float | None = None) -> Status:
        return decode_status(
            await self._call(self._dial().muxd.Status, pb.StatusRequest(), timeout)
        )

    async def ping(self, *, timeout: float | None = None) -> None:
        """Raise unless the daemon answers. It need not be ready, nor its API server be up."""
        await self._call(self._dial().health_check, b"", timeout)

    async def close(self) -> None:
        """End every watch, and cancel every call in flight."""
        self._closed = True
        for watch in tuple(self._watches):
            await watch.close()
        if self._connection:
            await self._connection.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _dial(self) -> _Connection:
        if self._closed:
            raise MuxdError("the client is closed")
        self._connection = self._connection or _Connection(self._address)
        return self._connection

    async def _call(
        self, method: Callable[..., Awaitable[T]], request: object, timeout: float | None
    ) -> T:
        try:
            return await method(request, timeout=self._timeout if timeout is None else timeout)
        except grpc.aio.AioRpcError as error:
            raise translate(error.code(), error.details(), self._address) from error
