"""Admits callers, and keeps their streams within limits and within their rights."""

import asyncio
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Self

from muxd.aio.tasks import Supervisor, now
from muxd.api.errors import Denied, Exhausted, HubError, Unauthenticated, Unavailable, Unreachable
from muxd.api.facts import Facts
from muxd.api.request import Access, Caller
from muxd.auth.reviews import Reviews, Verdict
from muxd.auth.standing import Standing, User
from muxd.config import Config
from muxd.kube.client import Client
from muxd.kube.forwarding import Forwarding

_BEARER = re.compile(r"bearer +([!-~]{1,16384})", re.IGNORECASE)
_NO_TOKEN = (
    "muxd needs a bearer token, and cannot use a client certificate. "
    "`kubectl create token SERVICE_ACCOUNT` makes one"
)


class _Reviewed(Caller):
    def __init__(self, reviews: Reviews, token: str, identity: Verdict[User], peer: str) -> None:
        self._user, self.offline = identity
        super().__init__(f"{self._user.username} at {peer}")
        self.token = token
        self.user = self._user.username
        self._reviews = reviews
        self._granted: set[Access] = set()

    async def require(self, access: Access) -> None:
        allowed, offline = await self._reviews.allows(self._user, access)
        if not allowed:
            raise Denied(_denial(self.user, access))
        self.offline |= offline
        self._granted.add(access)

    async def recheck(self) -> None:
        self._user, self.offline = await self._reviews.user(self.token)
        for access in list(self._granted):
            await self.require(access)


class Gate:
    def __init__(
        self, client: Client, upstream: Forwarding, facts: Facts, config: Config, tasks: Supervisor
    ) -> None:
        self.config, self.tasks = config, tasks
        standing = Standing(facts, config.auth_offline)
        tasks.keep(standing.keep, "standing decisions")
        self.reviews = Reviews(client, upstream, standing, config.auth_cache_ttl, tasks)
        self.streams: Counter[str] = Counter()  # By user.
        self.open_streams = 0
        self.refusals: Counter[str] = Counter()  # By kind of error.

    async def admit(self, authorization: str, peer: str, connection: Hashable) -> Caller:
        """The caller that an Authorization header stands for."""
        if self.config.auth == "none":
            return Caller(peer, connection)
        bearer = _BEARER.fullmatch(authorization.strip())
        if bearer is None:
            raise Unauthenticated(_NO_TOKEN)
        return _Reviewed(self.reviews, bearer[1], await self.reviews.user(bearer[1]), peer)

    def refused(self, error: HubError) -> None:
        self.refusals[type(error).__name__.lower()] += 1

    def stream(self, caller: Caller) -> "StreamPermit":
        """Count a stream from before any work is done for it, until its permit is exited."""
        config = self.config
        if self.open_streams >= config.max_streams:
            raise Exhausted(f"muxd has {config.max_streams} open streams, its limit (maxStreams)")
        if caller.user and self.streams[caller.user] >= config.max_streams_per_caller:
            most = config.max_streams_per_caller
            raise Exhausted(f"{caller.user} has {most} open streams (maxStreamsPerCaller)")
        self.open_streams += 1
        self.streams[caller.user] += 1
        return StreamPermit(caller, self)

    def ended(self, caller: Caller) -> None:
        self.open_streams -= 1
        self.streams[caller.user] -= 1
        if not self.streams[caller.user]:
            del self.streams[caller.user]


class StreamPermit:
    """A stream's right to go on, which is checked again from time to time."""

    def __init__(self, caller: Caller, gate: Gate) -> None:
        self._caller = caller
        self._gate = gate
        self._task: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()
        self._gate.ended(self._caller)

    def enforce(self, end: Callable[[HubError], None]) -> None:
        if self._caller.token:
            self._task = self._gate.tasks.spawn(self._recheck(end), "recheck")

    async def _recheck(self, end: Callable[[HubError], None]) -> None:
        try:
            end(await self._refusal())
        except Exception:
            end(Unavailable("muxd failed to check access again: see its log"))
            raise

    async def _refusal(self) -> HubError:
        config, caller, passed = self._gate.config, self._caller, now()
        confirmed = -math.inf if caller.offline else passed
        while True:
            await asyncio.sleep(config.auth_recheck * random.uniform(0.8, 1))
            try:
                await caller.recheck()
                passed = now()
                confirmed = confirmed if caller.offline else passed
            except Denied as error:
                return error
            except Unauthenticated:
                # Tokens expire in the ordinary course of things. The client has a newer one.
                return Unavailable("the stream's token is no longer valid: connect again")
            except HubError as error:
                # The grace is not added to authOffline. But a server that has just come back
                # fails reviews for a while, and that must not end what outlasted its outage.
                since = confirmed if isinstance(error, Unreachable) else passed
                if now() - since > config.auth_recheck + config.auth_grace:
                    return Unavailable(str(error))


def _denial(user: str, access: Access) -> str:
    """In the API server's words, which people search for and programs match."""
    if access.path:
        return f'forbidden: User "{user}" cannot {access.verb} path "{access.path}"'
    what = f"{access.resource}.{access.group}".rstrip(".")
    name = f' "{access.name[:253]}"' if access.name else ""
    scope = f'in the namespace "{access.namespace}"' if access.namespace else "at the cluster scope"
    return (
        f'{what}{name} is forbidden: User "{user}" cannot {access.verb} resource '
        f'"{access.resource}" in API group "{access.group}" {scope}'
    )
