"""The calls of MuxdService, each a translation to and from the hub."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from muxd.hub import Hub, HubError, errors
from muxd.hub.request import AtLeast, Consistency, Cursor, Exactly, Fresh, Order, Selection, Start
from muxd.rpc import encode
from muxd_client.v1 import muxd_pb2 as pb

SERVICE_NAME = pb.DESCRIPTOR.services_by_name["MuxdService"].full_name

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Request = TypeVar("_Request", bound=Message)

_CODES = {
    errors.Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Denied: grpc.StatusCode.PERMISSION_DENIED,
    errors.Unordered: grpc.StatusCode.FAILED_PRECONDITION,
    errors.OutOfRange: grpc.StatusCode.OUT_OF_RANGE,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
}
_ORDERS: dict[int, Order] = {
    pb.ORDER_UNSPECIFIED: Order.DEFAULT,
    pb.ORDER_REVISION: Order.REVISION,
    pb.ORDER_SOURCE: Order.SOURCE,
}


class Service:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    def handler(self) -> grpc.GenericRpcHandler:
        """Responses are bytes already, so that subscribers in step can share one encoding."""
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Watch": grpc.unary_stream_rpc_method_handler(_call(self.watch, pb.WatchRequest)),
            "List": unary(_call(self.list, pb.ListRequest)),
            "Get": unary(_call(self.get, pb.GetRequest)),
            "Progress": unary(_call(self.progress, pb.ProgressRequest)),
            "Status": unary(_call(self.status, pb.StatusRequest)),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    async def watch(self, request: pb.WatchRequest, context: Context) -> None:
        form = encode.Form(request.metadata_only, request.include_previous)
        subscription = await self._hub.watch(
            _selections(request.selections),
            _order(request.order),
            _start(request),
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
            _selections(request.selections),
            _order(request.order),
            _consistency(request.consistency),
            limit=request.page_size,
            token=request.page_token,
        )
        return encode.page(page, metadata_only=request.metadata_only)

    async def get(self, request: pb.GetRequest, context: Context) -> bytes:
        references = [(r.resource, r.namespace, r.name) for r in request.references]
        found, revision, cursor = await self._hub.get(references, _consistency(request.consistency))
        objects = [
            encode.object_(lane, record, metadata_only=request.metadata_only)
            if record
            else encode.absent(lane, name)
            for (lane, record), (_, _, name) in zip(found, references, strict=True)
        ]
        return pb.GetResponse(objects=objects, revision=revision, cursor=cursor).SerializeToString()

    async def progress(self, request: pb.ProgressRequest, context: Context) -> bytes:
        revision = await self._hub.progress(_selections(request.selections), request.revision)
        return pb.ProgressResponse(revision=revision).SerializeToString()

    async def status(self, request: pb.StatusRequest, context: Context) -> bytes:
        return encode.status(self._hub.status())


def _call(
    method: Callable[[_Request, Context], Awaitable[bytes | None]], request_type: type[_Request]
) -> Callable[[bytes, Context], Awaitable[bytes | None]]:
    """Parses the request, and turns each refusal into its status."""

    async def call(request: bytes, context: Context) -> bytes | None:
        try:
            return await method(request_type.FromString(request), context)
        except DecodeError:
            code, why = grpc.StatusCode.INVALID_ARGUMENT, f"not a {request_type.__name__}"
        except HubError as error:
            # The message travels in a header, and clients drop headers of a few kilobytes.
            code, why = _CODES[type(error)], str(error)[:600]
        return await context.abort(code, why)

    return call


def _selections(selections: Iterable[pb.Selection]) -> list[Selection]:
    return [
        Selection(s.resource, tuple(s.namespaces), s.label_selector, s.field_selector)
        for s in selections
    ]


def _order(order: int) -> Order:
    if order not in _ORDERS:
        raise errors.Invalid(f"unknown order {order}")
    return _ORDERS[order]


def _start(request: pb.WatchRequest) -> Start:
    match request.WhichOneof("start"):
        case "cursor":
            return Cursor(request.cursor)
        case "after_revision":
            return Exactly(request.after_revision)
        case "now" if request.now:
            return Fresh()
        case _:
            return AtLeast(request.minimum_revision)


def _consistency(consistency: pb.Consistency) -> Consistency:
    match consistency.WhichOneof("rule"):
        case "any" if consistency.any:
            return AtLeast()
        case "at_least":
            return AtLeast(consistency.at_least)
        case "exactly":
            return Exactly(consistency.exactly)
        case _:
            return Fresh()


def _caller(context: Context) -> str:
    agent = next((v for k, v in context.invocation_metadata() or () if k == "user-agent"), "")
    return f"{context.peer()} {agent!s:.100}".strip()
