import contextlib

import aiohttp
import pytest


@pytest.fixture
async def connect():
    """Opens a session to a daemon's shim, with no limit on connections or time."""
    async with contextlib.AsyncExitStack() as stack:
        yield lambda muxd: stack.enter_async_context(
            aiohttp.ClientSession(
                f"http://{muxd.daemon.http_address}",
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=None),
            )
        )


@pytest.fixture
async def shim(muxd, connect):
    return await connect(muxd)
