"""What needs no daemon."""

import asyncio
import os
import socket

import pytest

from muxd import __version__


async def test_version(muxd):
    assert await (await muxd("--version")).output() == f"muxd {__version__}\n"


async def test_help_imports_nothing_heavy(muxd):
    command = await muxd("--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    code, out, imports = await command.finish()
    assert (code, "status" in out) == (0, True)
    modules = {line.split()[-1] for line in imports.splitlines()}
    assert modules & {"click", "grpc", "aiohttp", "asyncio", "yaml"} == {"click"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wacth"], "No such command"),
        (["watch"], "RESOURCE"),
        (["watch", "cm,"], "RESOURCE is empty"),
        (["watch", "cm", "-n", "a", "-A"], "-n and -A"),
        (["watch", "cm", "--from", "1", "--cursor", "c"], "exclude one another"),
        (["watch", "cm", "--from", "-1"], "expected a revision"),
        (["watch", "cm", "--from", str(10**28)], "expected a revision"),
        (["watch", "cm", "--cursor", ""], "--cursor is empty"),
        (["list", "cm", "-l", os.fsdecode(b"a=\xff")], "expected UTF-8"),
        (["list", "cm", "-o", "yaml"], "'table', 'json'"),
    ],
)
async def test_bad_usage(muxd, socket_path, arguments, message):
    command = await muxd(*arguments, "--server", f"unix:{socket_path}")
    assert message in await command.failure(2)


async def test_a_bad_address(muxd):
    assert "expected host:port" in await (await muxd("status", "--server", "7070")).failure(2)


@pytest.mark.parametrize("arguments", [["watch", "cm"], ["list", "cm"], ["status"]])
async def test_no_daemon(muxd, arguments):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        command = await muxd(*arguments, "--server", address)
        assert await command.failure(1) == f"cannot reach muxd at {address}: connection refused"


async def test_the_environment_names_the_server(muxd, socket_path):
    command = await muxd("status", env={**os.environ, "MUXD_SERVER": f"unix:{socket_path}"})
    assert f"unix:{socket_path}: no such file" in await command.failure(1)


async def test_a_server_that_never_answers(muxd):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = await muxd("watch", "cm", "--server", f"127.0.0.1:{silent.getsockname()[1]}")
        assert "muxd at 127.0.0.1" in await command.failure(1)


async def test_a_server_that_is_not_grpc(muxd):
    async def refuse(reader, writer):
        await reader.readline()
        writer.write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        command = await muxd("watch", "cm", "--server", address)
        assert "cannot reach muxd" in await command.failure(1)
