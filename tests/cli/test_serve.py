import logging
import resource
import signal
import socket
import sys

import pytest

from muxd.cli.logs import Formatter
from muxd.sim import ResourceType
from muxd_client import AsyncClient
from tests.harness.wait import until


@pytest.fixture
def serve(muxd, kubeconfig, socket_path):
    """A flag given here replaces the one of the fixture."""
    listen = ("--grpc-listen", f"unix:{socket_path}", "--http-listen", "127.0.0.1:0")
    return lambda *flags: muxd("serve", "--kubeconfig", kubeconfig, *listen, *flags)


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "muxd.yaml").write_text(text)
        return tmp_path / "muxd.yaml"

    return write


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_it_serves_until_a_signal(serve, config, socket_path, stop):
    server = await serve("--config", config("sources: [cm]"))
    await server.log_until(str(socket_path))
    async with AsyncClient(f"unix:{socket_path}") as client:
        assert (await anext(client.watch("secrets"))).type == "SYNCED"
        assert {s.name for s in (await client.status()).sources} == {"configmaps", "secrets"}
        server.process.send_signal(stop)
        code, out, err = await server.finish()
    assert (code, out, "Traceback" in err) == (0, "", False), err


async def test_a_signal_ends_a_start_that_waits_on_the_api_server(sim, serve, config):
    sim.faults.fail(None, 503)
    server = await serve("--config", config("sources: [cm]"))
    await until(lambda: sim.requests)
    server.process.terminate()
    code, _, err = await server.finish()
    assert (code, "Traceback" in err) == (0, False), err


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
async def test_it_raises_its_open_file_limit(serve, socket_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    try:
        server = await serve()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    await server.log_until(str(socket_path))
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (hard, hard)


@pytest.mark.parametrize("flag", ["--grpc-listen", "--http-listen"])
async def test_a_port_in_use(serve, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert address in await (await serve(flag, address)).failure(1)


@pytest.mark.parametrize("content", [None, "{", "- a list", "clusters: []"])
async def test_an_unreadable_kubeconfig(serve, tmp_path, content):
    path = tmp_path / "broken"
    if content:
        path.write_text(content)
    assert str(path) in await (await serve("--kubeconfig", path)).failure(2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--context", "nowhere"], "nowhere"),
        (["--grpc-listen", "0.0.0.0:0"], "--grpc-listen: expected a loopback address"),
        (["--history-bytes", "lots"], "--history-bytes: expected a size"),
    ],
)
async def test_bad_flags(serve, flags, message):
    assert message in await (await serve(*flags)).failure(2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prooofs: all", "muxd.yaml:1: unknown key"),
        ("sources: [widgets]", "widgets"),
        ("sources: [gadgets]", "gadgets.a.example"),
    ],
)
async def test_a_bad_file(sim, serve, config, text, message):
    for group in ("a.example", "b.example"):
        sim.cluster.install(ResourceType("gadgets", "Gadget", group=group, custom=True))
    assert message in await (await serve("--config", config(text))).failure(2)


def test_a_client_cannot_forge_a_log_line():
    record = logging.makeLogRecord({"levelname": "INFO", "msg": "by %s", "args": ("é\n\x1b[0m",)})
    assert Formatter().format(record).endswith(r"Z INFO    by é\n\x1b[0m")
