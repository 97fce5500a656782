"""What the shim refuses outright, whoever asks."""

from urllib.parse import urlsplit

from aiohttp import web

from muxd.api.request import require_size
from muxd.config import Address, Config
from muxd.shim.request import Target
from muxd.shim.status import StatusError, no_such_path

READS = ("GET", "HEAD")
# A list of what is allowed, since an aggregated API can call its remote shell anything.
_SUBRESOURCES = {"", "status", "scale", "log"}
_WRITTEN_SUBRESOURCES = {
    "approval",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "finalize",
    "resize",
    "token",
}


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
            raise StatusError(
                403, f"muxd answers only to a local Host and Origin, not {name[:80]!r}"
            )


def refuse_impersonation(request: web.BaseRequest) -> None:
    if any(name.lower().startswith("impersonate-") for name in request.headers):
        raise StatusError(403, "muxd does not support impersonation")


def require_permitted(request: web.BaseRequest, target: Target, config: Config) -> None:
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
    if subresource not in _SUBRESOURCES and not (writing and subresource in _WRITTEN_SUBRESOURCES):
        raise StatusError(
            403, f"muxd does not forward {subresource[:80]!r}: use the API server directly"
        )
    if writing and not target.plural:
        raise StatusError(
            405, "the server does not allow this method on the requested resource", {}
        )
    if writing and not config.forward_writes:
        raise StatusError(
            405, "muxd is read-only: start it with --forward-writes to allow this", {}
        )


def _is_discovery(segments: tuple[str, ...]) -> bool:
    return not segments or segments[0] in ("api", "apis", "openapi") or segments == ("version",)
