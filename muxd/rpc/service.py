"""The calls of MuxdService, each a translation to and from the hub."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from muxd.hub import Hub, HubError, errors
from muxd.rpc import decode, derive, encode
from muxd.views import Views
from muxd_client.v1 import muxd_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["MuxdService"].full_name

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Request = TypeVar("_Request", bound=Message)

_CODES = {
    errors.Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Denied: grpc.StatusCode.PERMISSION_DENIED,
    errors.Taken: grpc.StatusCode.ALREADY_EXISTS,
    errors.Unusable: grpc.StatusCode.FAILED_PRECONDITION,
    errors.OutOfRange: grpc.StatusCode.OUT_OF_RANGE,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_MAX_REQUEST_BYTES = 1 << 20


class Service:
    def __init__(self, hub: Hub, views: Views) -> None:
        self._hub = hub
        self._views = views

    def handler(self) -> grpc.GenericRpcHandler:
        """Responses are bytes already, so that subscribers in step can share one encoding."""
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Watch": grpc.unary_stream_rpc_method_handler(_call(self.watch, pb.WatchRequest)),
            "List": unary(_call(self.list, pb.ListRequest)),
            "Get": unary(_call(self.get, pb.GetRequest)),
            "Progress": unary(_call(self.progress, pb.ProgressRequest)),
            "Derive": grpc.stream_stream_rpc_method_handler(self.derive),
            "Status": unary(_call(self.status, pb.StatusRequest)),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def watch(self, request: pb.WatchRequest, context: Context) -> None:
        form = encode.Form(request.metadata_only, request.include_previous)
        subscription = await self._hub.watch(
            [*map(decode.selection, request.selections)],
            decode.order(request.order),
            decode.start(request),
            caller=_caller(context),
        )
        with contextlib.closing(subscription):
            await context.write(encode.opening(subscription.resources))
            # A write waits for flow control, so a slow client holds one batch and no more.
            while True:
                batch = await subscription.next()
                await context.write(encode.batch(batch, subscription.reader.feed, form))

    async def list(self, request: pb.ListRequest, context: Context) -> bytes:
        page = await self._hub.list(
            [*map(decode.selection, request.selections)],
            decode.order(request.order),
            decode.consistency(request.consistency),
            limit=request.page_size,
            token=request.page_token,
        )
        return encode.page(page, metadata_only=request.metadata_only)

    async def get(self, request: pb.GetRequest, context: Context) -> bytes:
        references = [(r.resource, r.namespace, r.name) for r in request.references]
        found, revision, cursor = await self._hub.get(
            references, decode.consistency(request.consistency)
        )
        objects = [
            encode.object_(lane, record, metadata_only=request.metadata_only)
            if record
            else encode.absent(lane, name)
            for (lane, record), (_, _, name) in zip(found, references, strict=True)
        ]
        return pb.GetResponse(objects=objects, revision=revision, cursor=cursor).SerializeToString()

    async def progress(self, request: pb.ProgressRequest, context: Context) -> bytes:
        revision = await self._hub.progress(
            [*map(decode.selection, request.selections)], request.revision
        )
        return pb.ProgressResponse(revision=revision).SerializeToString()

    async def derive(self, _: object, context: Context) -> None:
        async with _refusals(context, pb.DeriveRequest):
            await derive.serve(self._views, context, _caller(context))

    async def status(self, request: pb.StatusRequest, context: Context) -> bytes:
        return encode.status(self._hub.status(), self._views.status())


def _call(
    method: Callable[[_Request, Context], Awaitable[bytes | None]], request_type: type[_Request]
) -> Callable[[bytes, Context], Awaitable[bytes | None]]:
    async def call(request: bytes, context: Context) -> bytes | None:
        async with _refusals(context, request_type):
            if len(request) > _MAX_REQUEST_BYTES:
                raise errors.Invalid(f"a request may be at most {_MAX_REQUEST_BYTES} bytes")
            return await method(request_type.FromString(request), context)

    return call


@contextlib.asynccontextmanager
async def _refusals(context: Context, request_type: type[Message]) -> AsyncIterator[None]:
    try:
        yield
    except DecodeError:
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a {request_type.__name__}")
    except HubError as error:
        code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
        # The message travels in a header, and clients drop headers of a few kilobytes.
        await context.abort(code, str(error)[:600])


def _caller(context: Context) -> str:
    agent = next((v for k, v in context.invocation_metadata() or () if k == "user-agent"), "")
    return f"{context.peer()} {agent!s:.100}".strip()
