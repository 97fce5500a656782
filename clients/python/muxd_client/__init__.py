"""The Python client of muxd. It needs only grpcio and protobuf.

async with AsyncClient("unix:/run/muxd.sock") as client:
    async with client.watch("configmaps", Selection("secrets", namespaces="shop")) as watch:
        async for event in watch:
            print(event.type, event.resource, event.name, event.revision)
"""

from muxd_client._aio import AsyncClient, AsyncWatch
from muxd_client._errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    MuxdError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    UnavailableError,
)
from muxd_client._events import Event, EventType, SourceState
from muxd_client._query import Consistency, Order, Reference, Selection
from muxd_client._results import GetResult, ListResult, Object, Resource
from muxd_client._status import SourceStatus, Status, SubscriptionStatus

__all__ = [
    "AsyncClient",
    "AsyncWatch",
    "Consistency",
    "DeadlineExceededError",
    "Event",
    "EventType",
    "FailedPreconditionError",
    "GetResult",
    "InvalidArgumentError",
    "ListResult",
    "MuxdError",
    "NotFoundError",
    "Object",
    "Order",
    "OutOfRangeError",
    "PermissionDeniedError",
    "Reference",
    "Resource",
    "Selection",
    "SourceState",
    "SourceStatus",
    "Status",
    "SubscriptionStatus",
    "UnavailableError",
]
