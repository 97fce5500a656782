"""Reads a URL once, as kube-apiserver does. Everything else works from the result."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, unquote_plus

from muxd.shim.status import no_such_path

_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_NAMESPACE_SUBRESOURCES = ("status", "finalize")


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """What a URL names. Without a `plural`, it is not a resource."""

    segments: tuple[str, ...]
    raw_query: str
    query: dict[str, str]
    group: str = ""
    version: str = ""
    plural: str = ""
    namespace: str = ""
    name: str = ""
    subresource: str = ""
    prefix: str = ""  # "watch" or "proxy", in the legacy forms that put the verb in the path.

    @property
    def path(self) -> str:
        """Spelled from the parts, so that upstream cannot read it otherwise than muxd did."""
        return "/" + "/".join(quote(segment, safe=":@") for segment in self.segments)

    @property
    def url(self) -> str:
        query = quote(self.raw_query, safe="%&=+;,:/?@!$'()*~", errors="surrogateescape")
        return f"{self.path}?{query}" if query else self.path


def parse_target(raw: str) -> Target:
    raw_path, _, raw_query = raw.partition("?")
    path = unquote(raw_path.encode(errors="surrogateescape")).strip("/")
    segments = tuple(path.split("/")) if path else ()
    if not raw_path.startswith("/") or any(segment in ("", ".", "..") for segment in segments):
        raise no_such_path()
    query = _parse_query(raw_query)
    match segments:
        case ("api", version, _, *_):
            group, rest = "", segments[2:]
        case ("apis", group, version, _, *_):
            rest = segments[3:]
        case _:
            return Target(segments=segments, raw_query=raw_query, query=query)

    prefix = namespace = ""
    if rest[0] in ("watch", "proxy"):
        prefix, rest = rest[0], rest[1:]
    if not rest:
        raise no_such_path()
    if rest[0] == "namespaces" and len(rest) > 2 and rest[2] not in _NAMESPACE_SUBRESOURCES:
        namespace, rest = rest[1], rest[2:]
    return Target(
        segments=segments,
        raw_query=raw_query,
        query=query,
        group=group,
        version=version,
        plural=rest[0],
        namespace=namespace,
        name="".join(rest[1:2]),
        subresource="/".join(rest[2:]),
        prefix=prefix,
    )


def _parse_query(raw: str) -> dict[str, str]:
    """As Go reads it: a malformed pair is dropped, and the first value of a key counts."""
    query: dict[str, str] = {}
    for pair in raw.encode(errors="surrogateescape").decode(errors="replace").split("&"):
        if pair and ";" not in pair and not _BAD_ESCAPE.search(pair):
            key, _, value = pair.partition("=")
            query.setdefault(unquote_plus(key), unquote_plus(value))
    return query
