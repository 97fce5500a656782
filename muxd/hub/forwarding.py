"""Passes a request to the API server as it is, for what muxd cannot answer from memory."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager

import aiohttp

from muxd.api.errors import Unreachable
from muxd.api.upstream import UpstreamError
from muxd.kube import reachability
from muxd.kube.client import Client

# Longer than kube-apiserver's own limit on a request, so that its answer comes first.
_HEADERS_SECONDS = 70.0


class Forwarding:
    def __init__(self, client: Client, patience: float) -> None:
        self._client = client
        self.reachability = reachability.Reachability(client, patience)

    @contextlib.asynccontextmanager
    async def unless_unreachable(self) -> AsyncIterator[None]:
        """Around a wait that is hopeless while the API server is gone."""
        try:
            async with self.reachability.watching():
                yield
        except reachability.Unreachable as error:
            raise Unreachable(str(error)) from None

    async def send(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[str, str]],
        body: bytes = b"",
        token: str = "",
    ) -> aiohttp.ClientResponse:
        """The answer, whatever its status, with its body unread. The caller must release it."""
        guard: AbstractAsyncContextManager[None] = self.unless_unreachable()
        try:
            if method not in ("GET", "HEAD"):
                # A write that is abandoned may still happen, so once sent it is waited for.
                self.reachability.require()
                guard = contextlib.nullcontext()
            async with guard:
                response = await self._client.relay(
                    method, target, headers, body, _HEADERS_SECONDS, token
                )
        except UpstreamError as error:
            raise Unreachable(str(error)) from None
        if response.status in (502, 503, 504) and not response.content_type.startswith(
            ("application/json", "application/vnd.kubernetes", "application/yaml")
        ):
            response.close()
            raise Unreachable(f"a gateway in front of the API server answered {response.status}")
        return response
