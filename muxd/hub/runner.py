"""A running source: its state, who is using it, and what they may ask of whatever feeds it."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

from muxd.api.errors import HubError, Unavailable
from muxd.api.resource import Resource, Traits
from muxd.core.source import Source
from muxd.upstream import prover
from muxd.upstream.health import Health

log = logging.getLogger(__name__)


class User(Protocol):
    def wake(self) -> None:
        """Something that it waits for may have happened."""

    def review(self) -> None:
        """The condition of one of its sources has changed."""

    def fail(self, error: HubError) -> None: ...


class Waiting(User, prover.Waiter, Protocol):
    """A user with an unmet need."""


class Runner(ABC):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.source.on_advance = self.advanced
        self.health = Health(source.name, self.changed)
        self.users: set[User] = set()
        self.waiting: set[Waiting] = set()
        self._loop = asyncio.get_running_loop()
        self._waking = False
        self._stop_error: HubError = Unavailable(f"{source.name} was stopped")
        self.task = asyncio.create_task(self._run(), name=f"source {source.name}")
        self.task.add_done_callback(self._stopped)

    @property
    @abstractmethod
    def resource(self) -> Resource: ...

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    @abstractmethod
    def cause(self) -> str:
        """Why it has not met a need, when it is not failing."""

    @abstractmethod
    async def current_revision(self) -> int:
        """A revision that covers every write finished before the call."""

    @abstractmethod
    def attend(self) -> None:
        """Look at what those who are waiting need."""

    @abstractmethod
    async def _run(self) -> None: ...

    # What only a source that makes requests of its own has to report.

    @property
    def read_error(self) -> Exception | None:
        return None

    @property
    def proofs(self) -> Mapping[str, int]:
        return {}

    @property
    def proof_seconds(self) -> Mapping[str, float]:
        return {}

    @property
    def late_events(self) -> int:
        return 0

    @property
    def polled_because(self) -> str:
        return ""

    def acquire(self, user: User) -> None:
        self.users.add(user)

    def release(self, user: User) -> None:
        self.users.discard(user)

    def stop(self, error: HubError | None = None) -> None:
        """Its users are failed with the error."""
        self._stop_error = error or self._stop_error
        self.task.cancel()

    def advanced(self) -> None:
        """Wake those who are waiting, once for all that happens in this turn of the loop."""
        if self.waiting and not self._waking:
            self._waking = True
            self._loop.call_soon(self._wake_waiting)

    def changed(self) -> None:
        self.attend()
        for user in list(self.users):
            user.review()

    def _wake_waiting(self) -> None:
        self._waking = False
        self.attend()
        for user in list(self.waiting):
            user.wake()

    def _stopped(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("%s: stopped by a bug", self.source.name, exc_info=error)
        self.stop()
        for user in list(self.users):
            user.fail(self._stop_error)
        self.source.load((), 0)  # Gives its history back, and leaves its domain.
