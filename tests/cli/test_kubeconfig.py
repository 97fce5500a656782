"""`muxd kubeconfig`, as kubectl reads it."""

import asyncio
import base64
import json
import subprocess

import pytest
import yaml

from tests.harness import tools
from tests.harness.daemon import daemon_for
from tests.harness.pki import Authority


@pytest.fixture
def printed(muxd, tmp_path):
    """Runs the command, and returns the server and namespace that kubectl finds in its output."""

    async def run(*arguments):
        path = tmp_path / "kubeconfig"
        path.write_text(await (await muxd("kubeconfig", *arguments)).output())
        flags = [f"--kubeconfig={path}", f"--cache-dir={tmp_path / 'cache'}"]
        view = [tools.find("kubectl"), *flags, "config", "view", "--minify", "-o", "json"]
        config = json.loads(subprocess.check_output(view))
        [cluster], [context], [user] = config["clusters"], config["contexts"], config["users"]
        assert user["user"] == {}
        return cluster["cluster"]["server"], context["context"]["namespace"]

    return run


async def test_the_defaults(printed):
    assert await printed() == ("http://127.0.0.1:7080", "default")


@pytest.mark.parametrize("address", ["localhost:8001", "[::1]:8001", "127.0.0.1:7070"])
async def test_an_address(printed, address):
    assert await printed("--http-listen", address) == (f"http://{address}", "default")


@pytest.mark.parametrize("namespace", ["shop", "y", "1e3"])
async def test_a_namespace_stays_a_string(printed, namespace):
    assert (await printed("-n", namespace))[1] == namespace


async def test_the_flag_overrides_the_file(printed, tmp_path):
    file = tmp_path / "muxd.yaml"
    file.write_text("httpListen: 127.0.0.1:8001\n")
    assert (await printed("--config", file))[0] == "http://127.0.0.1:8001"
    server, _ = await printed("--config", file, "--http-listen", "127.0.0.1:8002")
    assert server == "http://127.0.0.1:8002"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--http-listen", "unix:muxd.sock"], "cannot name a Unix socket"),
        (["--http-listen", "127.0.0.1:0"], "cannot name port 0"),
        (["--http-listen", "7080"], "--http-listen: expected host:port"),
        (["--http-listen", ":7080"], "expected a loopback address"),
        (["--config", "absent.yaml"], "absent.yaml"),
        (["--server", "muxd.test:7080"], "expected https://host:port"),
        (["--server", "https://muxd.test", "--config", "c"], "excludes"),
        (["--token-file", "token"], "need TLS"),
        (["-n", "Not a name"], "namespace"),
    ],
)
async def test_bad_usage(muxd, tmp_path, arguments, message):
    assert message in await (await muxd("kubeconfig", *arguments, cwd=tmp_path)).failure(2)


async def test_settings_with_tls(muxd, printed, tmp_path):
    file, tls = tmp_path / "muxd.yaml", "auth: kubernetes\ntlsCertFile: c\ntlsPrivateKeyFile: k\n"
    file.write_text(f"{tls}httpListen: muxd.test:8001\ngrpcListen: ':8002'\n")
    assert (await printed("--config", file))[0] == "https://muxd.test:8001"
    file.write_text(f"{tls}httpListen: ':8001'\n")
    assert "give --server" in await (await muxd("kubeconfig", "--config", file)).failure(2)


async def test_kubectl_reads_through_tls_and_auth(muxd, cluster, tmp_path):
    authority = Authority(tmp_path, "ca")
    cert, key = authority.issue("muxd")
    (tmp_path / "bundle").write_bytes(key.read_bytes() + authority.cert_file.read_bytes())
    (tmp_path / "token").write_text(cluster.token)
    async with daemon_for(
        cluster.kubeconfig, auth="kubernetes", tls_cert_file=cert, tls_private_key_file=key
    ) as daemon:
        flags = f"--server=https://{daemon.http_address}", "--ca-file=bundle", "--token-file=token"
        text = await (await muxd("kubeconfig", *flags, cwd=tmp_path)).output()
        (path := tmp_path / "out").write_text(text)
        kubectl = tools.find("kubectl"), f"--kubeconfig={path}", f"--cache-dir={tmp_path / 'cache'}"
        out = await asyncio.to_thread(subprocess.check_output, [*kubectl, "get", "ns", "-oname"])
    assert b"namespace/default" in out
    assert cluster.token not in text
    embedded = yaml.safe_load(text)["clusters"][0]["cluster"]["certificate-authority-data"]
    assert base64.b64decode(embedded) == authority.cert_file.read_bytes()
