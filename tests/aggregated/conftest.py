"""The example server, registered with a kube-apiserver that can aggregate.

The server outlives the tests, and each test starts a muxd of its own on the same socket. So every
test also shows the worker connecting late, and registering again.
"""

import asyncio
import contextlib

import pytest

from muxd.config import Address
from tests.harness import tools
from tests.harness.cluster import ControlPlane
from tests.harness.daemon import running
from tests.harness.example import AggregatedServer, install_crds, register
from tests.harness.wait import until
from tests.shim.clients.programs import Program


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(aggregates=True) as control_plane:
        install_crds(control_plane)
        yield control_plane


@pytest.fixture(scope="module")
def example(cluster):
    server = AggregatedServer(cluster, f"--muxd=unix:{cluster.directory}/muxd.sock", name="example")
    try:
        server.start()
        register(cluster, server.port)
        yield server
    finally:
        server.stop()


@pytest.fixture
async def stack(proxy):
    """Unwinds before the proxy, and so stops clients, then muxd, then its upstream."""
    async with contextlib.AsyncExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
async def muxd(example, cluster, proxy, stack):
    await until(lambda: asyncio.to_thread(lambda: not example.is_ready()), 30, "the last to go")
    address = Address.parse(f"unix:{cluster.directory}/muxd.sock")
    daemon = await stack.enter_async_context(running(proxy.kubeconfig, grpc_listen=address))
    await until(lambda: asyncio.to_thread(example.is_ready), 60, "the views to be served")
    return daemon


@pytest.fixture
def kubectl(cluster, namespace, stack, tmp_path):
    """Starts kubectl without blocking the daemon, which shares this thread."""
    command = [
        tools.find("kubectl"),
        f"--kubeconfig={cluster.kubeconfig}",
        f"--cache-dir={tmp_path / 'cache'}",
        f"--namespace={namespace}",
    ]
    return lambda *arguments: stack.enter_async_context(
        Program.running(*command, *arguments, KUBERC="off")
    )
