"""A running source: its state, the tasks that feed and prove it, and who is using it."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from muxd.config import Config
from muxd.core.events import State
from muxd.core.log import History
from muxd.core.source import Source
from muxd.hub.errors import HubError, Unavailable
from muxd.upstream.collection import Collection
from muxd.upstream.discovery import Discovery
from muxd.upstream.pacing import Budget
from muxd.upstream.prover import Prover
from muxd.upstream.reflector import Reflector, Superseded

log = logging.getLogger(__name__)


class User(Protocol):
    def wake(self) -> None:
        """Something that it waits for may have happened."""

    def review(self) -> None:
        """The condition of one of its sources has changed."""

    def fail(self, error: HubError) -> None: ...


class Runner:
    def __init__(
        self,
        collection: Collection,
        spelling: str,
        *,
        discovery: Discovery,
        history: History,
        budget: Budget,
        config: Config,
        on_stop: Callable[["Runner"], None],
    ) -> None:
        resource = collection.resource
        self.spelling = spelling
        self.scope = collection.scope
        self.source = Source(f"{resource.name}{self.scope}", resource.storage, history)
        self.source.on_advance = self._advanced
        self.reflector = Reflector(
            self.source, collection, spelling, discovery, config, self._changed
        )
        self.health = self.reflector.health
        self.prover = Prover(
            self.reflector, budget, lists=config.proofs == "all", on_change=self._changed
        )
        self.users: set[User] = set()
        self.waiting: set[User] = set()  # The users with an unmet need of this source.
        self._config = config
        self._on_stop = on_stop
        self._loop = asyncio.get_running_loop()
        self._waking = False
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._run(), name=f"source {self.source.name}")
        self.task.add_done_callback(self._stopped)

    def acquire(self, user: User) -> None:
        self.users.add(user)
        if self._idle:
            self._idle.cancel()

    def release(self, user: User) -> None:
        self.users.discard(user)
        if self.users or self.task.done():
            return
        if self.health.state in (State.MISSING, State.FORBIDDEN) and not self.source.log.start:
            self.stop()  # It holds nothing that the next user could want.
        else:
            self._idle = self._loop.call_later(self._config.source_linger, self.stop)

    def stop(self) -> None:
        self._on_stop(self)  # At once, so that nobody acquires it while it winds down.
        self.task.cancel()

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.reflector.run())
            tasks.create_task(self.prover.run())

    def _stopped(self, task: asyncio.Task[None]) -> None:
        why = f"{self.source.name} was stopped"
        if not task.cancelled() and isinstance(error := task.exception(), ExceptionGroup):
            if isinstance(error.exceptions[0], Superseded):
                why = str(error.exceptions[0])
            else:
                log.error("%s: stopped by a bug", self.source.name, exc_info=error)
        self._on_stop(self)
        for user in list(self.users):
            user.fail(Unavailable(why))
        if self._idle:
            self._idle.cancel()
        self.source.load((), 0)  # Gives its history back, and leaves its domain.

    def _advanced(self) -> None:
        if self.waiting and not self._waking:
            self._waking = True
            self._loop.call_soon(self._wake_waiting)

    def _wake_waiting(self) -> None:
        self._waking = False
        self.prover.wake()
        for user in list(self.waiting):
            user.wake()

    def _changed(self) -> None:
        self.prover.wake()
        for user in list(self.users):
            user.review()
