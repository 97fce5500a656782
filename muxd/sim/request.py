"""What an HTTP request asks for, read from its method and path alone."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web

_WRITE_VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    accept: str
    time: float  # time.monotonic() on arrival
    verb: str  # as in RBAC: get, list, watch, create, update, patch or delete
    resource: str  # plural or plural.group; empty for discovery and other such paths
    version: str
    namespace: str
    name: str  # followed by the subresource, if there is one

    @classmethod
    def of(cls, http: web.BaseRequest) -> "Request":
        match http.path.strip("/").split("/"):
            case ["api", version, *rest]:
                group = ""
            case ["apis", group, version, *rest]:
                pass
            case _:
                group, version, rest = "", "", []
        namespace = ""
        if len(rest) > 2 and rest[0] == "namespaces":
            _, namespace, *rest = rest
        resource = f"{rest[0]}.{group}".rstrip(".") if rest else ""
        name = "/".join(rest[1:])

        query = {key: http.query[key] for key in http.query}
        if http.method not in ("GET", "HEAD"):
            verb = _WRITE_VERBS.get(http.method, http.method.lower())
        elif name or not resource:
            verb = "get"
        else:
            verb = "watch" if flag(query, "watch") else "list"
        return cls(
            method=http.method,
            path=http.path,
            query=query,
            accept=http.headers.get("Accept", ""),
            time=time.monotonic(),
            verb=verb,
            resource=resource,
            version=version,
            namespace=namespace,
            name=name,
        )

    def accepted_forms(self) -> list[str]:
        """The `as` parameter of each acceptable JSON media type, in order; empty for plain JSON."""
        forms = []
        for offer in (self.accept or "*/*").replace(" ", "").split(","):
            media_type, *parameters = offer.split(";")
            if media_type in ("application/json", "application/*", "*/*"):
                forms.append(next((p[3:] for p in parameters if p.startswith("as=")), ""))
        return forms


def flag(query: Mapping[str, str], name: str) -> bool | None:
    """A boolean parameter, or None if it is absent. Anything but `0` and `false` is true."""
    return query[name].lower() not in ("0", "false") if name in query else None
