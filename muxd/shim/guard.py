"""What a request would reach and what is refused outright, judged from its URL and headers."""

from dataclasses import replace
from urllib.parse import urlsplit

from aiohttp import web

from muxd.api.errors import require_size
from muxd.api.request import Access, Filter, access_of
from muxd.api.resource import Resource
from muxd.api.selectors import LabelSelector
from muxd.config import Address, Config
from muxd.shim.request import RequestPath, boolean
from muxd.shim.status import StatusError, no_such_path

READS = ("GET", "HEAD")
# A list of what is allowed, since an aggregated API can call its remote shell anything.
_SUBRESOURCES = {"", "status", "scale", "log"}
_WRITTEN = {"approval", "binding", "ephemeralcontainers", "eviction", "finalize", "resize", "token"}


def require_local(request: web.BaseRequest) -> None:
    """A web page can make a browser call loopback, under a name of its own or from its origin."""
    names = [request.headers.get("Host", "")]
    if "Origin" in request.headers:
        names.append(request.headers["Origin"].partition("://")[2])
    for name in names:
        try:
            local = Address(host=urlsplit(f"//{name}").hostname or "").is_local
        except ValueError:
            local = False
        if not local:
            why = f"muxd answers only to a local Host and Origin, not {name[:80]!r}"
            raise StatusError(403, why)


def refuse_impersonation(request: web.BaseRequest) -> None:
    if any(name.lower().startswith("impersonate-") for name in request.headers):
        raise StatusError(403, "muxd does not support impersonation")


def require_permitted(request: web.BaseRequest, target: RequestPath, config: Config) -> None:
    if "Upgrade" in request.headers and request.headers["Upgrade"].lower() != "h2c":
        raise StatusError(403, "muxd does not upgrade connections: use the API server directly")
    for key in ("labelSelector", "fieldSelector"):
        require_size(key, target.query.get(key, ""), config.max_selector_bytes, "maxSelectorBytes")
    token = target.query.get("continue", "")
    require_size("continue token", token, config.max_cursor_bytes, "maxCursorBytes")
    if not target.plural and not _is_discovery(target.segments):
        raise no_such_path()
    subresource = "proxy" if target.prefix == "proxy" else target.subresource
    writing = request.method not in READS
    if subresource not in _SUBRESOURCES and not (writing and subresource in _WRITTEN):
        why = f"muxd does not forward {subresource[:80]!r}: use the API server directly"
        raise StatusError(403, why)
    if writing and not target.plural:
        why = "the server does not allow this method on the requested resource"
        raise StatusError(405, why, {})
    if writing and not config.forward_writes:
        why = "muxd is read-only: start it with --forward-writes to allow this"
        raise StatusError(405, why, {})


def _is_discovery(segments: tuple[str, ...]) -> bool:
    return not segments or segments[0] in ("api", "apis", "openapi") or segments == ("version",)


def reach_of(method: str, target: RequestPath) -> tuple[Resource, str, LabelSelector]:
    """The resource, namespace and labels that bound it."""
    # Upstream ignores selectors on anything but a read or deletion of a collection.
    if target.name or method not in ("GET", "HEAD", "DELETE"):
        return _resource(target), target.namespace, LabelSelector()
    namespace = target.namespace or target.fields.exact("metadata.namespace") or ""
    return _resource(target), namespace, target.labels


def of_stream(method: str, target: RequestPath) -> Access | None:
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
    filter = Filter(resource.name, target.namespace, target.labels, target.fields)
    return access_of("watch", resource, filter)


def _resource(target: RequestPath) -> Resource:
    return Resource(group=target.group, version=target.version, plural=target.plural)
