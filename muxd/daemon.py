"""Puts the parts together: credentials, the hub, and a listener for each transport."""

import contextlib
import logging
from typing import Self

from muxd import __version__, rpc, shim
from muxd.config import Address, Config, ConfigError
from muxd.hub import Hub
from muxd.listen import StartError
from muxd.upstream.client import Client
from muxd.upstream.credentials import Credentials
from muxd.upstream.errors import CredentialsError
from muxd.views import Views

__all__ = ["Daemon", "StartError"]

log = logging.getLogger(__name__)


class Daemon:
    """Serves while entered. Entering raises ConfigError or StartError."""

    hub: Hub
    grpc_address: Address
    http_address: Address

    def __init__(self, config: Config) -> None:
        self._config = config

    async def __aenter__(self) -> Self:
        config = self._config
        try:
            credentials = await Credentials.load(config.kubeconfig, config.context)
        except CredentialsError as error:
            raise ConfigError(str(error)) from None

        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            client = await enter(Client(credentials, user_agent=f"muxd/{__version__}"))
            self.hub = await enter(Hub(client, config))
            self.http_address = await enter(shim.serve(self.hub, config))
            self.grpc_address = await enter(
                rpc.serve(self.hub, Views(self.hub, config), config.grpc_listen)
            )
            self._stack = stack.pop_all()
        listening = f"gRPC on {self.grpc_address}, HTTP on {self.http_address}"
        log.info("serving %s: %s", client.server, listening)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()
