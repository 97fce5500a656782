"""Does what a machine's state asks for, and hands back whatever arrives."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial

from muxd.aio.dispatch import Flag
from muxd.api.errors import HubError
from muxd.api.record import Record
from muxd.api.upstream import Bookmark, UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer, Give, Request
from muxd.core.machine import Finished, Machine
from muxd.core.source import Source
from muxd.kube.client import Client
from muxd.kube.collection import Collection
from muxd.kube.discovery import Discovery

# It returns a request's last answer, and gives any before that.
Perform = Callable[[Request, Give], Awaitable[Answer]]
_TICK = 0.001  # uvloop's timers may fire this much early.


async def drive(machine: Machine, perform: Perform) -> None:
    async def send(request: Request) -> None:
        def give(answer: Answer) -> None:
            machine.take(request, answer, loop.time())

        try:
            answer = await perform(request, give)
        except UpstreamError as error:  # Either one's frames may hold most of a list.
            answer = error.with_traceback(None)
        except HubError as error:
            raise error.with_traceback(None) from None
        give(answer)

    loop, woken = asyncio.get_running_loop(), Flag()
    sent: Request | None = None
    call: asyncio.Task[None] | None = None
    machine.attach(woken.set)
    async with asyncio.TaskGroup() as calls:
        while True:
            woken.clear()
            machine.step(loop.time())
            if machine.state.request is not sent:
                if call:
                    call.cancel()
                sent = machine.state.request
                call = None if sent is None else calls.create_task(send(sent))
            if isinstance(machine.state, Finished):
                return
            until = machine.state.until
            timer = loop.call_at(until + _TICK, woken.set) if until < math.inf else None
            try:
                await woken.wait()
            finally:
                if timer:
                    timer.cancel()


class Executor:
    """Makes the requests that concern one source, for all of a cluster's."""

    def __init__(self, client: Client, discovery: Discovery) -> None:
        self._client = client
        self._discovery = discovery

    async def run(
        self, request: Request, source: Source, give: Give, count: Callable[[Record], Record]
    ) -> Answer:
        """`count` sees each object of a first list as it is read, and may refuse it."""
        collection = partial(Collection, self._client, source.resource, source.scope)
        match request:
            case ask.Describe():
                return await self._discovery.traits(source.resource)
            case ask.ListObjects(fields, exactly):
                return ask.Objects(*await collection(fields).records(count, exactly=exactly))
            case ask.ListIdentities(exactly):
                return ask.Identities(*await collection().identities(exactly=exactly))
            case ask.Readiness():
                await self._client.get("/readyz", timeout=5)
            case ask.Watch(fields, after, seconds):
                async with collection(fields).watch(after, seconds=seconds) as read:
                    give(ask.Opened())
                    while frames := await read():
                        for frame in () if source.epoch else frames:
                            if not isinstance(frame, Bookmark | UpstreamError):
                                count(frame[1])
                        give(frames)
        return ask.Done()

    async def revision(self, source: Source) -> int:
        return await Collection(self._client, source.resource, source.scope).revision()
