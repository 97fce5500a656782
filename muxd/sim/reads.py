"""GET and LIST."""

import base64
from itertools import islice
from typing import Any

import msgspec

from muxd.sim.endpoint import Endpoint
from muxd.sim.options import ListOptions, parse_revision
from muxd.sim.request import Request
from muxd.sim.status import StatusError, too_old

_LATEST = -1  # in a continue token: go on at whatever revision is current


async def get_object(endpoint: Endpoint, request: Request) -> bytes:
    await endpoint.catch_up(parse_revision(request, endpoint.resource))
    return endpoint.encode(endpoint.find(request.name))


async def list_objects(endpoint: Endpoint, options: ListOptions) -> bytes:
    table = endpoint.table
    revision, after = await _starting_point(endpoint, options)
    matching = filter(options.selects, table.scan(revision, endpoint.namespace, after))

    any_cached_state = options.resource_version == "0" and endpoint.resource.watch_cache
    if options.limit <= 0 or (any_cached_state and not options.continue_token):
        return endpoint.encode_list(list(matching), revision, {})

    page = list(islice(matching, options.limit))
    paging: dict[str, Any] = {}
    # A full page continues if any key follows, matching or not, so the last page can be empty.
    if len(page) == options.limit and (
        remaining := table.count(revision, endpoint.namespace, page[-1].key)
    ):
        paging["continue"] = _encode_token(revision, page[-1].key)
        if not options.has_selector:
            paging["remainingItemCount"] = remaining
    return endpoint.encode_list(page, revision, paging)


async def _starting_point(endpoint: Endpoint, options: ListOptions) -> tuple[int, str]:
    """The revision to read at, and the key to read after."""
    table = endpoint.table
    if options.continue_token:
        if options.revision:
            raise StatusError(400, "a resourceVersion cannot be combined with continue")
        revision, after = _decode_token(options.continue_token)
        if revision == _LATEST:
            return table.domain.revision, after
        if revision < table.compacted:
            error = StatusError(410, "the continue token is too old for a consistent list")
            error.status["metadata"]["continue"] = _encode_token(_LATEST, after)
            raise error
        return revision, after

    await endpoint.catch_up(options.revision)
    exact = options.match == "Exact" or (not options.match and options.limit > 0)
    if not (exact and options.revision):
        return table.domain.revision, ""
    if options.revision < table.compacted:
        raise too_old(options.revision, table.compacted)
    return options.revision, ""


def _encode_token(revision: int, after: str) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode((revision, after))).decode()


def _decode_token(token: str) -> tuple[int, str]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, str])
    except (ValueError, msgspec.DecodeError):
        raise StatusError(400, "invalid continue token") from None
