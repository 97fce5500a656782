"""Tells an API server that is gone from one that is busy, so that callers need not wait for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from muxd.upstream.client import Client
from muxd.upstream.errors import UpstreamError

# Most requests are answered sooner than this, and then nothing is probed.
_SUSPICION = 0.25
# After a silence, probing goes on for this long past the last caller.
_INTEREST = 30.0


class Unreachable(UpstreamError):
    """The API server is not answering anyone."""


class Reachability:
    def __init__(self, client: Client, patience: float) -> None:
        self._client = client
        self._patience = max(patience - _SUSPICION, patience / 2)
        self._suspects: set[asyncio.Timeout] = set()
        self._probing: asyncio.Task[None] | None = None
        self._asked_at = 0.0
        self._silent_since: float | None = None
        self._cause = ""

    @property
    def silent(self) -> bool:
        """Whether the last probe timed out. A refused connection needs no remembering."""
        return self._silent_since is not None and self._silent_since > self._client.last_answer

    def require(self) -> None:
        self._asked_at = time.monotonic()
        if self.silent:
            raise Unreachable(self._cause)

    @contextlib.asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """End the block with Unreachable if it is still waiting when upstream is found gone."""
        self._asked_at = time.monotonic()
        try:
            async with asyncio.timeout(0 if self.silent else None) as deadline:
                timer = asyncio.get_running_loop().call_later(_SUSPICION, self._suspect, deadline)
                try:
                    yield
                finally:
                    timer.cancel()
                    self._suspects.discard(deadline)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Unreachable(self._cause) from None

    async def close(self) -> None:
        if self._probing and self._probing.cancel():
            await asyncio.wait([self._probing])

    def _suspect(self, deadline: asyncio.Timeout) -> None:
        self._suspects.add(deadline)
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._probe(), name="reachability")

    async def _probe(self) -> None:
        while self._suspects or (self.silent and time.monotonic() < self._asked_at + _INTEREST):
            started = time.monotonic()
            try:
                # Probes are exempt from API priority and fairness, and any status is an answer.
                await self._client.get("/livez", {"exclude": "etcd"}, timeout=self._patience)
            except UpstreamError as error:
                gateway = error.status in (502, 503, 504)
                if gateway or (not error.status and self._client.last_answer < started):
                    timed_out = time.monotonic() - started >= self._patience * 0.9
                    self._silent_since = started if timed_out else None
                    self._give_up(str(error))
            await asyncio.sleep(2 * _SUSPICION)
        self._silent_since = None

    def _give_up(self, cause: str) -> None:
        self._cause = cause
        while self._suspects:
            if not (deadline := self._suspects.pop()).expired():
                deadline.reschedule(0)
