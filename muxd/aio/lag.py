"""How late the event loop gets to its work, whatever has held it up."""

import asyncio
from collections import deque
from typing import NoReturn

from muxd.aio.tasks import now

_PERIOD_SECONDS = 0.1
_WINDOW_SECONDS = 60  # So that no scrape misses a stall.


class Lag:
    def __init__(self) -> None:
        self._samples = deque([0.0], maxlen=round(_WINDOW_SECONDS / _PERIOD_SECONDS))

    @property
    def worst(self) -> float:
        return max(self._samples)

    async def measure(self) -> NoReturn:
        while True:
            due = now() + _PERIOD_SECONDS
            await asyncio.sleep(_PERIOD_SECONDS)
            self._samples.append(max(0, now() - due))
