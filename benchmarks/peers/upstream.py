"""The one watch that feeds a relay, and the arguments that both relays take."""

import argparse
import os
import ssl
from collections.abc import AsyncIterator

import aiohttp


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--watch", required=True, help="a URL; its token is in $RELAY_TOKEN")
    parser.add_argument("--ca-file", default="")
    return parser


async def batches(url: str, ca_file: str) -> AsyncIterator[bytes]:
    """Yields the whole lines that have arrived since it was last asked."""
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), read_bufsize=1 << 20) as session,
        session.get(
            url,
            headers={"Authorization": f"Bearer {os.environ['RELAY_TOKEN']}"},
            ssl=ssl.create_default_context(cafile=ca_file) if ca_file else True,
            raise_for_status=True,
        ) as response,
    ):
        rest = b""
        async for data in response.content.iter_any():
            lines, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                yield lines + newline
