"""Tells a real 403 from those that kube-apiserver gives everyone until it has loaded its RBAC."""

import time

from muxd.api.upstream import UpstreamError
from muxd.kube.client import Client

# A server may refuse /readyz for good, so doubt cannot last.
_DOUBT_SECONDS = 15.0
_PROBE_SECONDS = 5.0


class Refusals:
    """A run of 403s. One is believed if the server was ready before the request that got it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._since: float | None = None
        self._ready = False

    def end(self) -> None:
        self._since, self._ready = None, False

    async def weigh(self, refusal: UpstreamError) -> UpstreamError | None:
        """The failure to act on, or None to repeat the request at once."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        if self._ready or now - self._since > _DOUBT_SECONDS:
            return refusal
        try:
            await self._client.get("/readyz", timeout=_PROBE_SECONDS)
        except UpstreamError as error:
            if error.status in (0, 403) or error.status >= 500:
                return UpstreamError(f"the API server may be starting: {refusal}", status=503)
        self._ready = True
        return None
