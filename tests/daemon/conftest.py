import contextlib
import logging

import pytest

from muxd.sim import Simulator
from tests.harness.daemon import running


@pytest.fixture
async def sim():
    async with Simulator() as simulator:
        yield simulator


@pytest.fixture
async def start(sim, tmp_path):
    """Starts a daemon, on the simulator unless given another kubeconfig."""
    default = sim.write_kubeconfig(tmp_path / "kubeconfig")
    async with contextlib.AsyncExitStack() as stack:
        yield lambda kubeconfig=default, **settings: stack.enter_async_context(
            running(kubeconfig, **settings)
        )


@pytest.fixture
async def muxd(start):
    return await start()


@pytest.fixture(autouse=True)
def no_tracebacks(caplog):
    """A source that crashes is started again, which could hide the bug from a test."""
    yield
    records = [r for when in ("setup", "call", "teardown") for r in caplog.get_records(when)]
    assert not [r.getMessage() for r in records if r.levelno >= logging.ERROR and r.exc_info]
