"""The calls of MuxdService, each a translation to and from the hub."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from muxd.api import errors
from muxd.api.request import Access, Caller
from muxd.auth import Gate
from muxd.config import Config
from muxd.hub import Hub, HubError
from muxd.rpc import decode, derive, encode
from muxd.rpc.outlet import impatient
from muxd.views import Views
from muxd_client.v1 import muxd_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["MuxdService"].full_name
STATUS_ACCESS = Access(verb="get", path="/muxd/status")

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Request = TypeVar("_Request", bound=Message)

_CODES = {
    errors.Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Denied: grpc.StatusCode.PERMISSION_DENIED,
    errors.Exhausted: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Taken: grpc.StatusCode.ALREADY_EXISTS,
    errors.Unusable: grpc.StatusCode.FAILED_PRECONDITION,
    errors.OutOfRange: grpc.StatusCode.OUT_OF_RANGE,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}


class Service:
    def __init__(self, hub: Hub, gate: Gate, views: Views, config: Config) -> None:
        self._hub = hub
        self._gate = gate
        self._views = views
        self._config = config
        self.calls: set[asyncio.Task[object]] = set()

    def handler(self) -> grpc.GenericRpcHandler:
        """Responses are bytes already, so that subscribers in step can share one encoding.

        Each call is registered as if it streamed its request. That is the same on the wire, and
        lets muxd check the caller first and give up on a request that never arrives.
        """
        unary, stream = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Watch": stream(self._call(self.watch, pb.WatchRequest)),
            "List": unary(self._call(self.list, pb.ListRequest)),
            "Get": unary(self._call(self.get, pb.GetRequest)),
            "Progress": unary(self._call(self.progress, pb.ProgressRequest)),
            "Derive": stream(self.derive),
            "Status": unary(self._call(self.status, pb.StatusRequest)),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def watch(self, request: pb.WatchRequest, caller: Caller, context: Context) -> None:
        form = encode.Form(request.metadata_only, request.include_previous)
        with self._gate.stream(caller) as lease:
            subscription = await self._hub.watch(
                [*map(decode.selection, request.selections)],
                decode.order(request.order),
                decode.start(request),
                caller=caller,
            )
            with contextlib.closing(subscription):
                lease.enforce(subscription.fail)
                feed, message = subscription.reader.feed, encode.opening(subscription.resources)
                # A write waits for flow control, so a slow client holds one batch and no more.
                async with impatient(context.write, self._config.write_timeout) as write:
                    while True:
                        try:
                            await write(message)
                        finally:
                            del message  # Neither an idle stream nor a traceback may keep it.
                        message = encode.batch(await subscription.next(), feed, form)

    async def list(self, request: pb.ListRequest, caller: Caller, context: Context) -> bytes:
        page = await self._hub.list(
            [*map(decode.selection, request.selections)],
            decode.order(request.order),
            decode.consistency(request.consistency),
            caller=caller,
            limit=request.page_size,
            token=request.page_token,
        )
        return encode.page(page, metadata_only=request.metadata_only)

    async def get(self, request: pb.GetRequest, caller: Caller, context: Context) -> bytes:
        references = [(r.resource, r.namespace, r.name) for r in request.references]
        consistency = decode.consistency(request.consistency)
        found, revision, cursor = await self._hub.get(references, consistency, caller=caller)
        objects = [
            encode.object_(lane, record, metadata_only=request.metadata_only)
            if record
            else encode.absent(lane, name)
            for (lane, record), (_, _, name) in zip(found, references, strict=True)
        ]
        return pb.GetResponse(objects=objects, revision=revision, cursor=cursor).SerializeToString()

    async def progress(
        self, request: pb.ProgressRequest, caller: Caller, context: Context
    ) -> bytes:
        selections = [*map(decode.selection, request.selections)]
        revision = await self._hub.progress(selections, request.revision, caller=caller)
        return pb.ProgressResponse(revision=revision).SerializeToString()

    async def derive(self, _: object, context: Context) -> None:
        async with self._admitted(context, pb.DeriveRequest) as caller:
            if self._config.auth != "none":
                raise errors.Denied(
                    "views are for a sidecar: muxd takes them only with --auth=none"
                )
            await derive.serve(self._views, context, caller.description)

    async def status(self, request: pb.StatusRequest, caller: Caller, context: Context) -> bytes:
        await caller.require(STATUS_ACCESS)
        return encode.status(self._hub.status(), self._views.status())

    def _call(
        self,
        method: Callable[[_Request, Caller, Context], Awaitable[bytes | None]],
        request_type: type[_Request],
    ) -> Callable[[object, Context], Awaitable[bytes | None]]:
        async def call(_: object, context: Context) -> bytes | None:
            async with self._admitted(context, request_type) as caller:
                request = request_type.FromString(await self._read(context))
                return await method(request, caller, context)

        return call

    async def _read(self, context: Context) -> bytes:
        try:
            async with asyncio.timeout(self._config.request_timeout):
                data = await context.read()
        except TimeoutError:
            raise errors.Invalid("the request took too long to arrive (requestTimeout)") from None
        if not isinstance(data, bytes):
            raise errors.Invalid("the call has no request")
        if len(data) > (most := self._config.max_request_bytes):
            raise errors.Invalid(f"the request is larger than {most} bytes (maxRequestBytes)")
        return data

    @contextlib.asynccontextmanager
    async def _admitted(
        self, context: Context, request_type: type[Message]
    ) -> AsyncIterator[Caller]:
        """Identifies the caller, and turns each refusal into its status."""
        if task := asyncio.current_task():
            self.calls.add(task)
            task.add_done_callback(self.calls.discard)
        try:
            metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
            if any(key.startswith("impersonate-") for key in metadata):
                raise errors.Denied("muxd does not support impersonation")
            peer = f"{context.peer()} {metadata.get('user-agent', ''):.100}".strip()
            yield await self._gate.admit(metadata.get("authorization", ""), peer)
        except DecodeError:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a {request_type.__name__}")
        except HubError as error:
            self._gate.refused(error)
            code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
            # The message travels in a header, and clients drop headers of a few kilobytes.
            with contextlib.suppress(grpc.aio.InternalError):  # The client may have left.
                await context.abort(code, str(error)[:600])
