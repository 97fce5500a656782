import contextlib

import pytest

from tests.cli.command import Command
from tests.client.fixtures import daemon, kubeconfig, socket_path, start_daemon  # noqa: F401


@pytest.fixture
async def muxd():
    """Starts `muxd` with some arguments. Whatever still runs after the test is killed."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*arguments, **options):
            command = await Command.start(arguments, **options)
            stack.push_async_callback(command.kill)
            return command

        yield start


@pytest.fixture
def client(muxd, daemon):  # noqa: F811
    """Starts a client command against `daemon`."""
    return lambda *arguments, **options: muxd(
        *arguments, "--server", daemon.grpc_address, **options
    )
