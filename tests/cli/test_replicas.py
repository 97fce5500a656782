"""`muxd status --watch` and `--all-replicas`."""

import asyncio
import json
import os
import socket

from muxd.cli.remote import Server
from muxd.cli.replicas import ask_all
from muxd.config import Address
from tests.harness.daemon import daemon_for
from tests.harness.pki import Authority


async def test_watch_survives_a_restart(muxd, start_daemon, socket_path):
    async def line_with(key):
        async with asyncio.timeout(30):
            while key not in (document := json.loads(await command.line())):
                pass
        return document[key]

    async with start_daemon(socket_path):
        flags = "--watch", "--interval=100ms", "-o", "json", f"--server=unix:{socket_path}"
        command = await muxd("status", *flags)
        assert await line_with("sources") == []
    assert "muxd" in await line_with("error")
    async with start_daemon(socket_path):
        assert await line_with("sources") == []


async def test_watch_redraws_a_terminal(client):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as reader:
        command = await client("status", "--watch", "--interval=100ms", stdout=terminal)
        os.close(terminal)
        seen = b""
        while seen.count(b"\x1b[H\x1b[J") < 2:
            seen += await asyncio.wait_for(asyncio.to_thread(reader.read, 4096), 30)
        await command.kill()
    assert b"0 sources" in seen


async def test_an_unreachable_replica_hides_no_other(muxd, daemon, socket_path):
    flags = "--all-replicas", f"--server=unix:{socket_path},{daemon.grpc_address}"
    code, out, err = await (await muxd("status", *flags)).finish()
    assert (code, err) == (1, f"muxd: unix:{socket_path} gave no status\n")
    assert "cannot reach muxd" in out
    assert f"== {daemon.grpc_address} ==\nmuxd " in out
    _, out, _ = await (await muxd("status", *flags, "-o", "json")).finish()
    down, up = json.loads(out)["replicas"]
    assert (list(down), up["sources"]) == (["address", "error"], [])


async def test_every_address_is_verified_by_the_name(kubeconfig, tmp_path, monkeypatch):
    authority = Authority(tmp_path, "ca")
    cert, key = authority.issue("muxd")  # For localhost, but not for 127.0.0.2.
    tls = {"tls_cert_file": cert, "tls_private_key_file": key}

    def resolve(host, *_, **__):
        if host == "gone.test":
            raise socket.gaierror("unknown name")
        return [(0, 0, 0, "", (ip, 0)) for ip in ("127.0.0.2", "127.0.0.1", "127.0.0.2")]

    async with daemon_for(kubeconfig, **tls) as first:
        port = first.grpc_address.port
        async with daemon_for(kubeconfig, grpc_listen=Address(host="127.0.0.2", port=port), **tls):

            async def ask(*hosts):
                names = tuple(Address(host=host, port=port) for host in hosts)
                answers = await ask_all(Server(names, str(authority.cert_file), None))
                return [(a.address.removesuffix(f":{port}"), bool(a.status)) for a in answers]

            monkeypatch.setattr(socket, "getaddrinfo", resolve)
            assert await ask("gone.test", "localhost") == [
                ("127.0.0.1", True),
                ("127.0.0.2", True),
                ("gone.test", False),
            ]
            assert await ask("other.test") == [("127.0.0.1", False), ("127.0.0.2", False)]
