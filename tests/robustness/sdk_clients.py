"""Clients that use the SDKs, and leave reconnecting after a failure to them."""

import asyncio
import contextlib
import json
import signal
from collections.abc import Iterator

from muxd_client import AsyncClient, AsyncWatch, EventType, MuxdError, Order, Selection
from tests.harness import go
from tests.robustness.recorder import MOST_EVENTS, Recorder

GO_PROGRAM = "clients/go/internal/recorder"


class PythonRecorder(Recorder):
    async def run(self) -> None:
        addresses = [replica.grpc_address for replica in self._replicas]
        async with contextlib.AsyncExitStack() as stack:
            clients = [
                await stack.enter_async_context(AsyncClient(addresses[i:] + addresses[:i]))
                for i in range(len(addresses))
            ]
            cursor = ""
            try:
                for index, count in self._stays():
                    async with self._watch(clients[index], cursor) as watch:
                        await self._read(watch, count)
                    cursor = watch.cursor
                    self._record("RESUME")
            except MuxdError as error:
                self._record("ERROR", message=repr(error))

    def _watch(self, client: AsyncClient, cursor: str) -> AsyncWatch:
        wanted = self.subscription
        namespaces = [wanted.namespace] if wanted.namespace else []
        return client.watch(
            *(
                Selection(resource, namespaces=namespaces, label_selector=wanted.selector)
                for resource in wanted.resources
            ),
            order=Order.REVISION if wanted.ordered else Order.SOURCE,
            cursor=cursor,
            include_previous=True,
            on_disconnect=lambda error: self._record("RESUME", message=str(error)),
        )

    async def _read(self, watch: AsyncWatch, count: int) -> None:
        async for event in watch:
            self._record(
                event.type.value,
                event.resource,
                event.revision,
                event.object,
                event.previous,
                in_snapshot=event.type is EventType.ADDED and not event.cursor,
                left_selector=event.left_selector,
                reason=event.reason,
                message=event.message,
            )
            await self._reading.wait()
            if (count := count - 1) == 0:
                return


class GoRecorder(Recorder):
    _process: asyncio.subprocess.Process

    async def run(self) -> None:
        wanted = self.subscription
        self._process = await asyncio.create_subprocess_exec(
            go.build(GO_PROGRAM),
            f"-servers={','.join(replica.grpc_address for replica in self._replicas)}",
            f"-namespace={wanted.namespace}",
            f"-selector={wanted.selector}",
            f"-ordered={wanted.ordered}",
            f"-seed={self._random.getrandbits(32)}",
            f"-most-events={MOST_EVENTS}",
            *wanted.resources,
            stdout=asyncio.subprocess.PIPE,
            limit=1 << 20,  # Of a line.
        )
        assert self._process.stdout
        try:
            async for line in self._process.stdout:
                self._record(**json.loads(line))
            self._record("ERROR", message=f"it exited with {await self._process.wait()}")
        finally:
            self._signal(signal.SIGKILL)
            await self._process.communicate()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.send_signal(number)
