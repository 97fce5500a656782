import sys
from pathlib import Path

import pytest

from tests.client.fixtures import kubeconfig, socket_path, start_daemon  # noqa: F401
from tests.harness import floors, go
from tests.sdk.remote import running


@pytest.fixture(params=["asyncio", "blocking", "asyncio-floor", "blocking-floor", "go"])
def command(request):
    if request.param == "go":
        return [go.build("clients/go/internal/driver")]
    form, _, floor = request.param.partition("-")
    python = floors.client_python() if floor else sys.executable
    return [python, Path(__file__).with_name("driver.py"), form]


@pytest.fixture
async def sdk(command):
    async with running(command) as driver:
        yield driver
