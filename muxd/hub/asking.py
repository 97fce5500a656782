"""Bounds the wait for upstream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from muxd.api.errors import Unavailable
from muxd.api.upstream import UpstreamError

_UPSTREAM_SECONDS = 8.0


@contextlib.asynccontextmanager
async def asking_upstream() -> AsyncIterator[None]:
    """Around requests that a caller is waiting for: they fail as Unavailable, and never hang."""
    try:
        async with asyncio.timeout(_UPSTREAM_SECONDS):
            yield
    except UpstreamError as error:
        raise Unavailable(str(error)) from None
    except TimeoutError:
        raise Unavailable(f"the API server did not answer in {_UPSTREAM_SECONDS:g}s") from None
