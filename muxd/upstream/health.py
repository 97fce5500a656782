"""How a source's requests have been going."""

import logging
import time
from collections.abc import Callable

from muxd.api.events import State

log = logging.getLogger(__name__)


class Health:
    def __init__(self, name: str, on_change: Callable[[], None]) -> None:
        self._name = name
        self._on_change = on_change
        self.state = State.SYNCING
        self.last_error = ""
        self._failing_since: float | None = None
        self._logged = ""

    @property
    def failing(self) -> bool:
        return self._failing_since is not None

    @property
    def failing_for(self) -> float:
        return 0 if self._failing_since is None else time.monotonic() - self._failing_since

    def report(self, state: State) -> None:
        """Upstream is answering."""
        if self._logged:
            log.info("%s: recovered", self._name)
        self._failing_since, self._logged = None, ""
        self._become(state)

    def fail(self, state: State, cause: str) -> None:
        # One dropped connection is routine. A failure is logged if it lasts, and only once.
        lasting = self.failing or state is not State.STALE
        if lasting and state is not State.SYNCING and cause != self._logged:
            log.warning("%s: %s", self._name, cause)
            self._logged = cause
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        self.last_error = cause
        self._become(state)

    def _become(self, state: State) -> None:
        if state is not self.state:
            self.state = state
            self._on_change()
