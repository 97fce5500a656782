"""The parts of protobuf requests, in the hub's terms."""

from muxd.api.errors import Invalid
from muxd.api.request import AtLeast, Consistency, Cursor, Exactly, Fresh, Order, Selection, Start
from muxd_client.v1 import muxd_pb2 as pb

_ORDERS: dict[int, Order] = {
    pb.ORDER_UNSPECIFIED: Order.DEFAULT,
    pb.ORDER_REVISION: Order.REVISION,
    pb.ORDER_SOURCE: Order.SOURCE,
}


def selection(s: pb.Selection) -> Selection:
    return Selection(s.resource, tuple(s.namespaces), s.label_selector, s.field_selector)


def order(order: int) -> Order:
    if order not in _ORDERS:
        raise Invalid(f"unknown order {order}")
    return _ORDERS[order]


def start(request: pb.WatchRequest) -> Start:
    match request.WhichOneof("start"):
        case "cursor":
            return Cursor(request.cursor)
        case "after_revision":
            return Exactly(request.after_revision)
        case "now" if request.now:
            return Fresh()
        case _:
            return AtLeast(request.minimum_revision)


def consistency(consistency: pb.Consistency) -> Consistency:
    match consistency.WhichOneof("rule"):
        case "any" if consistency.any:
            return AtLeast()
        case "at_least":
            return AtLeast(consistency.at_least)
        case "exactly":
            return Exactly(consistency.exactly)
        case _:
            return Fresh()
