"""A proxy that gives a real cluster 19-digit revisions, far apart, as some of GKE's have."""

import re
from collections.abc import AsyncIterator

from aiohttp import StreamReader

from tests.harness.proxy import FaultProxy, Request

_FIRST = 1_700_000_000_000_000_000
_STEP = 1_000_003
_REVISION = re.compile(rb'("resourceVersion": ?")(\d+)')
_OF_A_LIST = re.compile(rb'("metadata":\{"resourceVersion":")\d+')


def widen(revision: int) -> int:
    """Increasing, with uneven gaps."""
    return _FIRST + revision * _STEP + revision**2 % 1009


def _narrow(wide: int) -> int:
    """The last real revision at or before a wide one."""
    revision = (wide - _FIRST) // _STEP
    return revision if widen(revision) <= wide else revision - 1


class SparseProxy(FaultProxy):
    """It answers only in plain JSON."""

    def _query(self, request: Request) -> dict[str, str]:
        query = super()._query(request)
        if wide := int(request.query.get("resourceVersion") or 0):
            at_least = query.get("resourceVersionMatch") == "NotOlderThan"
            query["resourceVersion"] = str(_narrow(wide - 1) + 1 if at_least else _narrow(wide))
        return query

    def _header(self, name: str, value: str) -> str:
        if name.lower() == "accept":
            return ",".join(part for part in value.split(",") if "protobuf" not in part)
        return "identity" if name.lower() == "accept-encoding" else value

    def _sent(self, body: bytes) -> bytes:
        def narrow(found: re.Match[bytes]) -> bytes:
            revision = int(found[2])
            return b"%s%d" % (found[1], _narrow(revision) if revision > _FIRST else revision)

        return _REVISION.sub(narrow, body)

    async def _lines(self, request: Request, content: StreamReader) -> AsyncIterator[bytes]:
        async for line in super()._lines(request, content):
            wide = _REVISION.sub(lambda found: b"%s%d" % (found[1], widen(int(found[2]))), line)
            if request.query.get("resourceVersionMatch") == "Exact":  # Perhaps between two writes.
                asked = request.query["resourceVersion"].encode()
                wide = _OF_A_LIST.sub(rb"\g<1>" + asked, wide, count=1)
            yield wide

    _body = _lines
