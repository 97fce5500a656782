"""muxd with a planted leak, which the soak must catch: each gRPC watch leaves something behind."""

import asyncio
import socket
from typing import Any
from unittest import mock

from muxd.cli import main
from muxd.hub import Hub

_watch = Hub.watch
_leaked: list[object] = []


async def _leaking_watch(*arguments: Any, **options: Any) -> Any:
    task = asyncio.create_task(asyncio.Event().wait())
    _leaked.extend((task, socket.socket(), b"x" * (32 << 10)))
    return await _watch(*arguments, **options)


if __name__ == "__main__":
    with mock.patch.object(Hub, "watch", _leaking_watch):
        main()
