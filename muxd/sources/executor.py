"""Does what a machine's state asks for, and hands back whatever arrives."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from muxd.aio.dispatch import Flag
from muxd.aio.tasks import now
from muxd.api.errors import HubError
from muxd.api.ledger import LedgerClient, Witness
from muxd.api.record import Record
from muxd.api.resource import Scope
from muxd.api.upstream import Bookmark, UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer, Give, Request
from muxd.core.budget import Budget, Ticket
from muxd.core.machine import Finished, Machine
from muxd.core.source import Source
from muxd.kube.client import Client
from muxd.kube.collection import Collection, Send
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


async def ask_nothing(request: Request, _: Give) -> Answer:
    raise AssertionError(request)


class Executor:
    """Makes the requests of all of a cluster's machines. With a ticket, each waits for its turn."""

    def __init__(
        self, client: Client, discovery: Discovery, ledger: LedgerClient | None, budget: Budget
    ) -> None:
        self._client = client
        self._discovery = discovery
        self._ledger = ledger
        self._budget = budget

    def collection(self, client: Client, source: Source, ticket: Ticket | None) -> Collection:
        collection = Collection(client, source.resource, source.scope)
        return replace(collection, meter=partial(self._in_turn, ticket)) if ticket else collection

    async def run(
        self,
        request: Request,
        collection: Collection,
        give: Give,
        count: Callable[[Record], Record],
    ) -> Answer:
        """`count` sees each object of a list or a watch as it is read, and may refuse it."""
        match request:
            case ask.Describe():
                return await self._discovery.traits(collection.resource)
            case ask.ListObjects(fields, exactly):
                collection = replace(collection, fields=fields)
                return ask.Objects(*await collection.records(count, exactly=exactly))
            case ask.ListIdentities(exactly, part):
                return ask.Identities(*await collection.identities(exactly=exactly, part=part))
            case ask.Annotate(key, value):
                return await collection.annotate(key, value)
            case ask.Readiness():
                await self._discovery.require_ready()
            case ask.Watch(fields, after, seconds):
                async with replace(collection, fields=fields).watch(after, seconds=seconds) as read:
                    give(ask.Opened())
                    while frames := await read():
                        for frame in frames if after is None else ():
                            if not isinstance(frame, Bookmark | UpstreamError):
                                count(frame[1])
                        give(frames)
            case _:
                return await self.of_ledger(request, give)
        return ask.Done()

    async def across(self, ticket: Ticket | None, request: Request, _: Give) -> Answer:
        assert isinstance(request, ask.ListAcross)
        own = self.collection(self._client, request.source, ticket)
        wide = replace(own, scope=Scope("", own.scope.labels))
        if (found := await wide.few_identities(request.most)) is None:
            raise UpstreamError("the resource is too large", status=ask.TOO_LARGE)
        return ask.Identities(*found)

    async def of_ledger(self, request: Request, give: Give) -> Answer:
        assert self._ledger
        match request:
            case ask.WatchLedger(after, secret):
                async with contextlib.aclosing(self._ledger.watch(after, secret)) as batches:
                    async for batch in batches:
                        give(batch)
                return ask.Done()
            case ask.Holds(None):
                uid, revision = await self._discovery.kube_system()
                if not uid:
                    raise UpstreamError("it has no object to check, and kube-system is unreadable")
                at = await self._ledger.revision()
                witness = Witness("namespaces", "kube-system", uid, revision, at)
                return ask.Held(await self._ledger.holds(witness))
            case ask.Holds(Witness() as witness):
                return ask.Held(await self._ledger.holds(witness))
        return await self._ledger.revision()

    async def _in_turn(self, ticket: Ticket, send: Send) -> bytes:
        budget, flag, body = self._budget, Flag(), b""
        turn = budget.ask(ticket, flag.set, now())
        try:
            await flag.wait()
        finally:
            budget.withdraw(turn)
        began = now()
        try:
            return (body := await send())
        finally:
            budget.spent(ticket, len(body), began, now())
