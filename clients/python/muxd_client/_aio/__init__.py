"""The asyncio form of the client. What a blocking form can share is outside this package."""

from muxd_client._aio.client import AsyncClient
from muxd_client._aio.watch import AsyncWatch

__all__ = ["AsyncClient", "AsyncWatch"]
