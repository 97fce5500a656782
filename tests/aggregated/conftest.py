"""The example server, registered with a kube-apiserver that can aggregate.

The server outlives the tests, and each test starts a muxd of its own on the same socket. So every
test also shows the worker connecting late, and registering again.
"""

import contextlib
import ssl
import urllib.request
from pathlib import Path

import pytest

from muxd.config import Address
from tests.harness import go, tools
from tests.harness.api import ApiError
from tests.harness.cluster import ControlPlane
from tests.harness.daemon import running
from tests.harness.pki import Authority
from tests.harness.process import Server, free_ports
from tests.harness.wait import until
from tests.shim.clients.programs import Program

MANIFESTS = Path(__file__).parents[2] / "examples/apiserver/manifests"


@pytest.fixture(scope="module")
def cluster():
    with ControlPlane(aggregates=True) as control_plane:
        control_plane.kubectl("apply", "-f", MANIFESTS / "crds.yaml")
        control_plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        control_plane.kubectl("get", "releases,monitors")  # Sits out the 429s of a new resource.
        yield control_plane


@pytest.fixture(scope="module")
def example(cluster):
    """Runs the server, and gives the path at which it expects muxd."""
    socket, [port] = cluster.directory / "muxd.sock", free_ports(1)
    authority = Authority(cluster.directory, "example-ca")
    serving = authority.issue("example")
    tls = urllib.request.HTTPSHandler(
        context=ssl.create_default_context(cafile=authority.cert_file)
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
    server = Server(
        [
            go.build("examples/apiserver"),
            f"--muxd=unix:{socket}",
            f"--kubeconfig={cluster.kubeconfig}",
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={serving.cert_file}",
            f"--tls-private-key-file={serving.key_file}",
        ],
        log_file=cluster.directory / "example.log",
        probe=lambda: direct.open(f"https://127.0.0.1:{port}/readyz", timeout=10).close(),
    )
    try:
        server.start()
        registration = (MANIFESTS / "apiservice.yaml").read_text().replace("8443", str(port))
        cluster.kubectl("apply", "-f", "-", stdin=registration)
        cluster.kubectl("wait", "--for=condition=Available", "apiservice/v1.apps.example")
        yield socket
    finally:
        server.stop()


@pytest.fixture
async def stack(proxy):
    """Unwinds before the proxy, and so stops clients, then muxd, then its upstream."""
    async with contextlib.AsyncExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
async def muxd(example, api, proxy, stack):
    address = Address.parse(f"unix:{example}")
    daemon = await stack.enter_async_context(running(proxy.kubeconfig, grpc_listen=address))

    async def served():
        with contextlib.suppress(ApiError, LookupError):
            return await api.list("applications.apps.example", limit=1)

    await until(served, 30, "the view to be served")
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
