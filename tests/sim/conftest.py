from collections.abc import AsyncIterator

import aiohttp
import pytest

from muxd.sim import Simulator
from tests.harness.api import Api


@pytest.fixture
async def client(sim: Simulator) -> AsyncIterator[Api]:
    async with Api(sim.url) as api:
        yield api


@pytest.fixture
async def http(sim: Simulator) -> AsyncIterator[aiohttp.ClientSession]:
    """For looking at headers, raw bytes and how a response ends."""
    async with aiohttp.ClientSession(sim.url) as session:
        yield session
