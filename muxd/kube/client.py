"""Requests to the API server, whole or streamed. Every failure is an UpstreamError."""

import asyncio
import contextlib
import functools
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Self

import aiohttp
from yarl import URL

from muxd.api.upstream import CredentialsError, UpstreamError
from muxd.kube.credentials import Credentials
from muxd.kube.lines import LineStream
from muxd.kube.signin import Identity

Params = Mapping[str, str] | None

_CONNECT_TIMEOUT = 10.0
_MAX_ERROR_BYTES = 64 << 10
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError)

# A quiet watch sends nothing, so only the kernel can tell that its peer is dead: after 30 s.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPALIVE": 15,  # The same, on macOS.
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 30_000,  # Probes are not sent while a request is unacknowledged.
}


class Client:
    """One pool of connections, for the length of an `async with` block.

    A request is repeated after a 401 that led to new credentials. So is a read, by aiohttp, if its
    connection closes before the answer. Backing off is the caller's business.
    """

    def __init__(self, credentials: Credentials, *, user_agent: str) -> None:
        self.server = credentials.endpoint.url
        self._credentials = credentials
        self._user_agent = user_agent
        self.last_answer = 0.0  # When headers last came, with any status.

    async def __aenter__(self) -> Self:
        self._session, self._callers_session = self._pool(), self._pool()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._callers_session.close()

    def _pool(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=keepalive_socket),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": self._user_agent},
        )

    @functools.cached_property
    def _anonymous_tls(self) -> ssl.SSLContext:
        return self._credentials.endpoint.tls()

    async def signed_in(self) -> None:
        """Wait for credentials that are being renewed. If that fails, the next request says so."""
        with contextlib.suppress(CredentialsError):
            await self._credentials.identity.current()

    async def get(
        self,
        path: str,
        params: Params = None,
        *,
        accept: str = "application/json",
        timeout: float = 60.0,
    ) -> bytes:
        async with self._attempt(timeout):
            response = await self._open(
                path, params, [("Accept", accept), ("Accept-Encoding", "gzip")]
            )
            async with response:
                return await response.read()

    @contextlib.asynccontextmanager
    async def stream(
        self,
        path: str,
        params: Params = None,
        *,
        accept: str = "application/json",
        timeout: float = 60.0,
    ) -> AsyncIterator[LineStream]:
        """Open a watch. `timeout` bounds only the wait for its headers."""
        headers = [("Accept", accept), ("Accept-Encoding", "identity")]
        async with self._attempt(timeout):
            response = await self._open(path, params, headers)
        with contextlib.closing(LineStream(response)) as lines:
            yield lines

    async def post(self, path: str, body: bytes, timeout: float) -> bytes:
        async def send(identity: Identity) -> aiohttp.ClientResponse:
            headers = [("Accept", "application/json"), ("Content-Type", "application/json")]
            response = await self._send("POST", URL(self.server + path), headers, identity, body)
            if response.status not in (200, 201):
                raise await _refusal(response, identity)
            return response

        async with self._attempt(timeout), await self._signed(send) as response:
            return await response.read()

    async def relay(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[str, str]],
        body: bytes,
        timeout: float,
        token: str = "",
    ) -> aiohttp.ClientResponse:
        """Send someone else's request. Any status is an answer, and its body stays encoded.

        With their token it goes through a pool of its own, with nothing of muxd's identity: a
        client certificate would outrank the token.
        """
        url = URL(self.server + target, encoded=True)

        async def send(identity: Identity) -> aiohttp.ClientResponse:
            response = await self._send(method, url, headers, identity, body, decompress=False)
            if response.status == 401:
                raise await _refusal(response, identity)
            return response

        async with self._attempt(timeout):
            if not token:
                return await self._signed(send)
            theirs = Identity(f"Bearer {token}", b"", self._anonymous_tls)
            return await self._send(method, url, headers, theirs, body, decompress=False, own=False)

    @contextlib.asynccontextmanager
    async def _attempt(self, timeout: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout):
                yield
        except CredentialsError as error:
            raise UpstreamError(f"no credentials for {self.server}: {error}") from None
        except _FAILURES as error:
            # Not chained: aiohttp's errors carry the request, and so its token.
            raise UpstreamError(f"cannot reach {self.server}: {_cause(error, timeout)}") from None

    async def _open(
        self, path: str, params: Params, headers: list[tuple[str, str]]
    ) -> aiohttp.ClientResponse:
        async def send(identity: Identity) -> aiohttp.ClientResponse:
            url = URL(self.server + path).with_query(params)
            response = await self._send("GET", url, headers, identity)
            if response.status != 200:
                raise await _refusal(response, identity)
            return response

        return await self._signed(send)

    async def _signed(
        self, send: Callable[[Identity], Awaitable[aiohttp.ClientResponse]]
    ) -> aiohttp.ClientResponse:
        identity = await self._credentials.identity.current()
        try:
            return await send(identity)
        except UpstreamError as refusal:
            if refusal.status != 401:
                raise
            try:
                renewed = await self._credentials.identity.renew(identity)
            except CredentialsError as error:
                message = f"{refusal}, and {error}"
                raise UpstreamError(message, status=401, reason=refusal.reason) from None
            if renewed == identity:
                raise
        return await send(renewed)

    async def _send(
        self,
        method: str,
        url: URL,
        headers: Sequence[tuple[str, str]],
        identity: Identity,
        body: bytes = b"",
        *,
        decompress: bool = True,
        own: bool = True,
    ) -> aiohttp.ClientResponse:
        if self._session.closed:
            raise UpstreamError(f"the client for {self.server} is closed")
        endpoint = self._credentials.endpoint
        headers = [*headers, *(self._credentials.impersonation if own else ())]
        if identity.authorization:
            headers.append(("Authorization", identity.authorization))
        response = await (self._session if own else self._callers_session).request(
            method,
            url,
            headers=headers,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type"),
            data=body or None,
            auto_decompress=decompress,
            ssl=identity.tls,
            server_hostname=endpoint.server_name,
            proxy=endpoint.proxy,
            middlewares=() if method in ("GET", "HEAD") else (_only_once,),
            allow_redirects=False,  # An aggregated API could send us, and our token, anywhere.
        )
        self.last_answer = time.monotonic()
        return response


async def _only_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hides the errors on which aiohttp repeats a PUT or DELETE. A DELETE that is repeated gets a
    false 404, or removes the next object of that name."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        why = "the connection broke before the answer, so the request may have been applied"
        raise UpstreamError(f"{request.url.origin()}: {why}") from None


async def _refusal(response: aiohttp.ClientResponse, identity: Identity) -> UpstreamError:
    body = b""
    with contextlib.suppress(*_FAILURES):  # The status says enough by itself.
        async with response, asyncio.timeout(2):
            while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                body += chunk
    # Some proxies echo the request. A very short token would match ordinary words.
    if len(secret := identity.authorization.partition(" ")[2]) >= 8:
        body = body.replace(secret.encode(), b"[redacted]")
    return UpstreamError.from_status(
        body, status=response.status, retry_after_header=response.headers.get("Retry-After")
    )


def keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    set_tcp_options(sock, _TCP_OPTIONS)
    return sock


def set_tcp_options(sock: socket.socket, options: Mapping[str, int]) -> None:
    for name, value in options.items():
        with contextlib.suppress(AttributeError, OSError):  # Each platform has only some.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _cause(error: BaseException, timeout: float) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return _cause(error.certificate_error, timeout)
        case aiohttp.ClientProxyConnectionError():
            return f"proxy {error.host}:{error.port}: {_cause(error.os_error, timeout)}"
        case aiohttp.ClientConnectorError():
            return _cause(error.os_error, timeout)
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {_CONNECT_TIMEOUT:g} s"
        case aiohttp.ClientPayloadError():
            return "the response was cut short or corrupt"
        case aiohttp.ClientResponseError() | aiohttp.http.HttpProcessingError():
            return "the answer is not valid HTTP"
        case aiohttp.ClientOSError() if isinstance(error.__cause__, ssl.SSLError):
            return _cause(error.__cause__, timeout)
        case ssl.SSLCertVerificationError():
            return f"certificate not trusted: {error.verify_message}"
        case ssl.SSLError():
            return f"TLS failed: {(error.reason or 'unknown cause').replace('_', ' ').lower()}"
        case socket.gaierror():
            return f"host name not resolved: {error.strerror}"
        case OSError(errno=int(number)):
            return os.strerror(number).lower()
        case TimeoutError():
            return f"no answer within {timeout:g} s"
        case OSError(strerror=str(text)):
            return text
        case ValueError():
            return "invalid URL, host name or header"
        case _:
            return "the connection was closed"
