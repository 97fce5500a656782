"""A connection to whichever of several equal servers works."""

import contextlib
import re
import urllib.parse
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.message import Message

from muxd.aio.tasks import now
from muxd.api.upstream import UpstreamError
from muxd.config import Address, ConfigError
from muxd.ledger.stream import METADATA, Ended, Stream
from muxd.ledger.tls import TlsFiles

_M = TypeVar("_M", bound=Message)

_OPTIONS = (
    # etcd hangs up on pings under 5 s apart, and on any while no call is open.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 5_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A fixed window needs no pings to size it, and bounds what piles up for a slow reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 1 << 20),
    ("grpc.max_receive_message_length", -1),  # kine sends all of a backlog as one message.
    ("grpc.use_local_subchannel_pool", 1),  # Or a new channel would inherit an old one's backoff.
    ("grpc.service_config_disable_resolution", 1),
)
_PREAMBLE = re.compile(r"^failed to connect to all addresses; last error: \w+: (\S+: )?")


class OutOfRange(UpstreamError):
    """The server is sound, but has no such revision."""


@dataclass
class Link:
    name: str
    channel: grpc.aio.Channel
    dial: Callable[[ModuleType], Any]  # Another channel, of grpc or grpc.aio.
    users: int = 0

    async def call(self, method: str, request: Message, answer: type[_M], timeout: float) -> _M:
        stub: Any = self.channel.unary_unary(method, _serialize, answer.FromString)
        result: _M = await stub(request, timeout=timeout, metadata=METADATA)
        return result

    def stream(self, method: str, answer: type[_M]) -> contextlib.closing[Stream[_M]]:
        """On a connection of its own, to the same address."""
        return contextlib.closing(Stream(self.dial(grpc), method, answer))

    def error(self, cause: str) -> UpstreamError:
        return UpstreamError(f"{self.name}: {cause}")


class Peers:
    """After any failure, it dials the next server, with the certificates as they are by then."""

    def __init__(self, kind: str, servers: Iterable[tuple[Address, bool]], files: TlsFiles) -> None:
        """Each server comes with whether it speaks TLS. Raises ConfigError."""
        self._kind = kind
        self._servers = deque(servers)
        self._files = files
        self._link: Link | None = None
        files.client_credentials()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._link:
            await self._link.channel.close()

    async def call(self, method: str, request: Message, answer: type[_M], timeout: float) -> _M:
        """Tries each server once, for as long as there is time."""
        deadline, causes = now() + timeout, []
        for _ in range(len(self._servers)):
            try:
                async with self.link() as link:
                    return await link.call(method, request, answer, deadline - now())
            except OutOfRange:
                raise
            except UpstreamError as error:
                causes.append(str(error))
            if deadline - now() < timeout / 10:
                break
        raise UpstreamError("; ".join(sorted(set(causes))))

    @contextlib.asynccontextmanager
    async def link(self) -> AsyncIterator[Link]:
        """Turns gRPC's failures and timeouts into an UpstreamError that names the server."""
        link = self._link = self._link or self._new_link()
        link.users += 1
        try:
            yield link
        except (grpc.RpcError, Ended, TimeoutError) as error:
            if isinstance(error, Ended):
                cause = "the watch ended"
            elif (
                isinstance(error, TimeoutError) or error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            ):
                cause = "no answer in time"
            elif error.code() == grpc.StatusCode.OUT_OF_RANGE:
                raise OutOfRange(f"{link.name}: {error.details()}") from None
            else:
                cause = _PREAMBLE.sub("", error.details() or error.code().name)
            if link is self._link:
                self._link = None
                self._servers.rotate(-1)
            raise link.error(cause) from None
        finally:
            link.users -= 1
            # Closing it sooner would cancel the tasks that still use it.
            if link is not self._link and not link.users:
                await link.channel.close()

    def _new_link(self) -> Link:
        address, tls = self._servers[0]
        name = f"{self._kind} at {address}"
        dial = partial(self._dial, name, address, tls)
        return Link(name, dial(grpc.aio), dial)

    def _dial(self, name: str, address: Address, tls: bool, api: ModuleType) -> Any:
        target, options = f"dns:///{address}", list[tuple[str, object]](_OPTIONS)
        if address.is_local:
            options.append(("grpc.enable_http_proxy", 0))
        if address.path:
            target = f"unix:{urllib.parse.quote(address.path)}"
            options.append(("grpc.default_authority", "localhost"))
        if not tls:
            return api.insecure_channel(target, options)
        try:
            return api.secure_channel(target, self._files.client_credentials(), options)
        except ConfigError as error:
            raise UpstreamError(f"{name}: {error}") from None


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()
