"""Runs views' functions for the muxd beside this process, blocking or under asyncio."""

import abc
import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn

import grpc

from muxd_client import _channel
from muxd_client._errors import DeadlineExceededError, MuxdError, UnavailableError, translate
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._check import require
from muxd_client.views._definition import ViewDefinition
from muxd_client.views._session import Condition, Session


class _BaseWorker(abc.ABC):
    def __init__(self, address: str, view: ViewDefinition, *more: ViewDefinition) -> None:
        """`address` is `host:port` or `unix:PATH`. Nothing is dialled until the worker runs."""
        require(address, "the worker needs an address")
        self._address = address
        self._dial = _channel.target(address), _channel.options(address, None)
        self._sessions: dict[str, Session] = {}
        self._ending: BaseException | None = None  # Why its last run ended.
        for each in view, *more:
            require(isinstance(each, ViewDefinition), f"{each!r:.80} is not a ViewDefinition")
            require(each.name not in self._sessions, f"two views are named {each.name}")
            self._sessions[each.name] = Session(each, self._wake)

    @property
    def conditions(self) -> dict[str, Condition]:
        """What muxd last said of each view, by its `name`."""
        return {name: session.condition for name, session in self._sessions.items()}

    @property
    def ready(self) -> bool:
        """Whether muxd serves every view, if only from old state."""
        return all(session.condition.served for session in self._sessions.values())

    @abc.abstractmethod
    def _wake(self) -> None:
        """Have `wait_ready` look again."""

    def _is_ready(self) -> bool:
        """Raises if it never will be."""
        if self._ending:
            raise self._ending
        return self.ready

    def _not_ready(self) -> MuxdError:
        reasons = (f"{name}: {c.message}" for name, c in self.conditions.items() if not c.served)
        return DeadlineExceededError(f"the worker was not ready in time: {'; '.join(reasons)}")

    def _end(self, failure: BaseException | None) -> None:
        why = "the worker has stopped"
        self._ending = failure if isinstance(failure, Exception) else MuxdError(why)
        for session in self._sessions.values():
            session.close(f"{why}: {failure}" if self._ending is failure else why)

    def _retry_delay(self, session: Session, error: Any) -> float:
        """Given gRPC's error, or None for a clean end."""
        if error is None:
            ended = UnavailableError(f"muxd at {self._address} ended the stream")
            return session.retry_delay(ended, None)
        code = error.code()
        return session.retry_delay(translate(code, error.details(), self._address), code)


class Worker(_BaseWorker):
    """Calls a view's functions one at a time.

    The first view's are called in the thread that runs it, and each other's in a thread of its own.
    """

    def __init__(self, address: str, view: ViewDefinition, *more: ViewDefinition) -> None:
        super().__init__(address, view, *more)
        self._stopped = False
        self._halted = threading.Event()  # By `stop`, or for this run only, by a failure.
        self._changed = threading.Condition()
        self._calls: dict[Session, Any] = {}

    def run(self) -> None:
        """Serve the views until `stop`. Raises only if muxd refuses a definition."""
        failures: list[BaseException] = []

        def keep(session: Session) -> None:
            try:
                self._keep(session)
            except BaseException as error:
                failures.append(error)
                self._halt()

        self._ending = None
        self._halted.clear()
        if self._stopped:
            self._halted.set()
        first, *others = self._sessions.values()
        threads = [threading.Thread(target=keep, args=[other], daemon=True) for other in others]
        for thread in threads:
            thread.start()
        keep(first)
        for thread in threads:
            thread.join()
        self._end(failures[0] if failures else None)
        if failures:
            raise failures[0]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run in the background for the length of a block, and then `stop`.

        A refusal is raised by `wait_ready`, or else at the block's end.
        """
        failures: list[Exception] = []

        def run() -> None:
            try:
                self.run()
            except Exception as error:
                failures.append(error)

        self._ending = None
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.stop()
            thread.join()
        if failures:
            raise failures[0]

    def wait_ready(self, timeout: float | None = None) -> None:
        """Wait until `ready`. Raises what has stopped the worker, if anything has."""
        with self._changed:
            if not self._changed.wait_for(self._is_ready, timeout):
                raise self._not_ready()

    def stop(self) -> None:
        """Make `run` return, from any thread. Each view is then stale until it has a worker."""
        self._stopped = True
        self._halt()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _halt(self) -> None:
        self._halted.set()
        for call in self._calls.copy().values():
            call.cancel()

    def _keep(self, session: Session) -> None:
        with grpc.insecure_channel(*self._dial) as channel:
            while not self._halted.is_set():
                error = self._serve(session, _channel.stub(channel))
                if not self._halted.is_set():
                    self._halted.wait(self._retry_delay(session, error))

    def _serve(self, session: Session, stub: Any) -> grpc.RpcError | None:
        requests: queue.SimpleQueue[pb.DeriveRequest | None] = queue.SimpleQueue()
        requests.put(session.begin())
        call = self._calls[session] = stub.Derive(iter(requests.get, None))
        try:
            # A halt just before this call was made has cancelled only the last one.
            for response in () if self._halted.is_set() else call:
                for request in session.receive(response):
                    requests.put(request)
        except grpc.RpcError as error:
            return error
        finally:
            call.cancel()
            requests.put(None)
        return None


class AsyncWorker(_BaseWorker):
    """Calls the functions on the event loop."""

    def __init__(self, address: str, view: ViewDefinition, *more: ViewDefinition) -> None:
        super().__init__(address, view, *more)
        self._changed = asyncio.Event()

    async def run(self) -> NoReturn:
        """Serve the views until cancelled. Raises only if muxd refuses a definition."""
        async with self.running():
            while True:
                await asyncio.Future()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run in the background for the length of a block. A refusal interrupts the block."""
        self._ending = failure = None
        try:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(self._keep(s)) for s in self._sessions.values()]
                yield
                for task in running:
                    task.cancel()
        except BaseExceptionGroup as group:
            failure = group.exceptions[0]
            raise failure from failure.__cause__
        finally:
            self._end(failure)

    async def wait_ready(self, timeout: float | None = None) -> None:
        """Wait until `ready`. Raises what has stopped the worker, if anything has."""
        try:
            async with asyncio.timeout(timeout):
                while not self._is_ready():
                    await self._changed.wait()
        except TimeoutError:
            raise self._not_ready() from None

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _keep(self, session: Session) -> NoReturn:
        async with grpc.aio.insecure_channel(*self._dial) as channel:
            while True:
                error = await self._serve(session, _channel.stub(channel))
                await asyncio.sleep(self._retry_delay(session, error))

    async def _serve(self, session: Session, stub: Any) -> grpc.RpcError | None:
        # Results are queued, since a failed `write` hides the status that says why it failed.
        requests: asyncio.Queue[pb.DeriveRequest | None] = asyncio.Queue()
        requests.put_nowait(session.begin())

        async def outgoing() -> AsyncIterator[pb.DeriveRequest]:
            while (request := await requests.get()) is not None:
                yield request

        call = stub.Derive(outgoing())
        try:
            async for response in call:
                for request in session.receive(response):
                    requests.put_nowait(request)
                    await asyncio.sleep(0)
        except grpc.RpcError as error:
            return error
        finally:
            call.cancel()
            requests.put_nowait(None)
        return None
