"""What a request would reach, judged from its URL alone, whether it is served or forwarded."""

import contextlib
from dataclasses import replace

from muxd.api.request import Access, Filter, access_of
from muxd.api.resource import Resource
from muxd.api.selectors import FieldSelector, LabelSelector, SelectorError
from muxd.shim.options import boolean
from muxd.shim.request import Target


def reach_of(method: str, target: Target) -> tuple[Resource, str, LabelSelector]:
    """The resource, namespace and labels that bound it."""
    # Upstream ignores selectors on anything but a read or deletion of a collection.
    selected = not target.name and method in ("GET", "HEAD", "DELETE")
    labels, fields = _selectors(target) if selected else (LabelSelector(), FieldSelector())
    return _resource(target), target.namespace or fields.exact("metadata.namespace") or "", labels


def of_stream(method: str, target: Target) -> Access | None:
    """What a watch or a log must go on being allowed. None for any other request."""
    if method != "GET":
        return None
    resource = _resource(target)
    whole = access_of("watch", resource, Filter(resource.name, target.namespace))
    if target.subresource == "log":
        return replace(whole, verb="get", subresource="log", name=target.name)
    if target.prefix == "watch":  # In this form, upstream authorizes without the selectors.
        own = target.name if resource.name == "namespaces" else ""  # It counts as inside itself.
        return replace(whole, name=target.name, namespace=target.namespace or own)
    if target.name or not boolean(target.query, "watch"):
        return None
    return access_of(
        "watch", resource, Filter(resource.name, target.namespace, *_selectors(target))
    )


def _resource(target: Target) -> Resource:
    return Resource(group=target.group, version=target.version, plural=target.plural)


def _selectors(target: Target) -> tuple[LabelSelector, FieldSelector]:
    """Malformed ones narrow nothing."""
    with contextlib.suppress(SelectorError):
        labels = LabelSelector.parse(target.query.get("labelSelector", ""))
        return labels, FieldSelector.parse(target.query.get("fieldSelector", ""))
    return LabelSelector(), FieldSelector()
