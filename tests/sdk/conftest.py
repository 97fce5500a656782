import sys
from pathlib import Path

import pytest

from tests.client.fixtures import kubeconfig, socket_path, start_daemon  # noqa: F401
from tests.harness import go
from tests.sdk.remote import running


@pytest.fixture(params=["asyncio", "blocking", "go"])
def command(request):
    if request.param == "go":
        return [go.build("clients/go/internal/driver")]
    return [sys.executable, Path(__file__).with_name("driver.py"), request.param]


@pytest.fixture
async def sdk(command):
    async with running(command) as driver:
        yield driver
