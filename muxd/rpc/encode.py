"""The hub's answers as protobuf messages."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from muxd import __version__
from muxd.api.events import EventType, State
from muxd.api.record import Record, metadata_of
from muxd.api.resource import Resource
from muxd.core.batch import Batch, Notice, ObjectEvent
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from muxd.hub.read import Page
from muxd.hub.status import Status
from muxd.views import ViewStatus
from muxd_client.v1 import muxd_pb2 as pb

_TYPES = {kind: getattr(pb, f"EVENT_TYPE_{kind.name}") for kind in EventType}
_STATES = {state: getattr(pb, f"SOURCE_STATE_{state.name}") for state in State}


class Form(NamedTuple):
    """What a subscriber wants of each object."""

    metadata_only: bool
    previous: bool


def opening(resources: Iterable[Resource]) -> bytes:
    return pb.WatchResponse(resources=map(_resource, resources)).SerializeToString()


def batch(batch: Batch, feed: Feed, form: Form) -> bytes:
    if form not in batch.encodings:
        response = pb.WatchResponse(cursor=feed.tokens.cursor(batch.before) if batch.before else "")
        add, cursor_at = response.events.add, feed.tokens.cursor
        for event in batch.events:
            message = add()
            message.type, message.revision = _TYPES[event.type], event.revision
            if event.places:
                message.cursor = cursor_at(event.places)
            if isinstance(event, ObjectEvent):
                _fill_object(message, event, form)
            else:
                _fill_notice(message, event)
        batch.encodings[form] = response.SerializeToString()
    return batch.encodings[form]


def page(page: Page, *, metadata_only: bool) -> bytes:
    return pb.ListResponse(
        resources=map(_resource, page.resources),
        objects=(object_(*found, metadata_only=metadata_only) for found in page.objects),
        revision=page.revision,
        cursor=page.cursor,
        next_page_token=page.next_token,
    ).SerializeToString()


def object_(lane: Lane, record: Record, *, metadata_only: bool) -> pb.Object:
    return pb.Object(
        resource=lane.filter.resource,
        namespace=record.namespace,
        name=record.name,
        uid=record.uid,
        revision=0 if lane.source.polled else record.revision,
        object=metadata_of(record.body) if metadata_only else record.body,
        audience=record.audience,
    )


def absent(lane: Lane, name: str) -> pb.Object:
    return pb.Object(resource=lane.filter.resource, namespace=lane.filter.namespace, name=name)


def status(status: Status, views: Iterable[ViewStatus]) -> bytes:
    response = pb.StatusResponse(
        version=__version__, upstream=status.upstream, resets=status.resets
    )
    for source in status.sources:
        response.sources.add(**dataclasses.asdict(source) | {"state": _STATES[source.state]})
    for view in views:
        response.views.add(**dataclasses.asdict(view))
    for subscription in status.subscriptions:
        order = f"ORDER_{subscription.order.name}"
        response.subscriptions.add(**dataclasses.asdict(subscription) | {"order": order})
    return response.SerializeToString()


def _fill_object(message: pb.Event, event: ObjectEvent, form: Form) -> None:
    record = event.record
    message.resource = event.lane.filter.resource
    message.namespace, message.name, message.uid = record.namespace, record.name, record.uid
    message.object = event.body(metadata_only=form.metadata_only)
    if event.type is EventType.DELETED:
        message.left_selector = event.left_selector
    if event.lane.source.derived:
        previous = event.change.previous if event.change else None
        # A deletion shows the last state that was selected, and so the audience of that.
        shown = previous if previous and event.type is EventType.DELETED else record
        message.audience.extend(shown.audience)
        if previous and event.type is EventType.MODIFIED:
            message.previous_audience.extend(previous.audience)
    if form.previous:
        message.previous = event.previous(metadata_only=form.metadata_only)


def _fill_notice(message: pb.Event, notice: Notice) -> None:
    message.message, message.reason = notice.message, notice.reason or ""
    if notice.state:
        message.state = _STATES[notice.state]
    if notice.lane:
        message.resource = notice.lane.filter.resource
        # A STATUS is about a source, which may serve several of the selected namespaces.
        if notice.type is EventType.STATUS:
            message.source = notice.lane.source.name
        else:
            message.namespace = notice.lane.filter.namespace


def _resource(resource: Resource) -> pb.Resource:
    return pb.Resource(
        name=resource.name,
        group=resource.group,
        version=resource.version,
        plural=resource.plural,
        kind=resource.kind,
        namespaced=resource.namespaced and bool(resource.version),
    )
