"""A daemon on a simulated cluster, for the tests of the client and of the CLI."""

import tempfile
from pathlib import Path

import pytest

from muxd.config import Address
from tests.harness.daemon import daemon_for


@pytest.fixture
def kubeconfig(sim, tmp_path):
    return sim.write_kubeconfig(tmp_path / "kubeconfig")


@pytest.fixture
def socket_path():
    """Not under `tmp_path`, which can be longer than a socket's path may be."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, "muxd.sock")


@pytest.fixture
def start_daemon(kubeconfig):
    """For a test that restarts the daemon at one address."""
    return lambda path: daemon_for(kubeconfig, grpc_listen=Address(path=str(path)))


@pytest.fixture
async def daemon(kubeconfig):
    async with daemon_for(kubeconfig) as running:
        yield running
