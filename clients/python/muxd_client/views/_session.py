"""What the two workers share: muxd's news of a view, and when to register again. It does no I/O."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import grpc

from muxd_client._errors import InvalidArgumentError, MuxdError, NotFoundError, UnavailableError
from muxd_client._events import SourceState, decode_state
from muxd_client._wide import revision_of
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._definition import ViewDefinition, encode_definition
from muxd_client.views._tasks import answers, log

_FIRST_DELAY = 0.1
_MAX_DELAY = 5.0


@dataclass(frozen=True, slots=True)
class Condition:
    """How a view is doing.

    Its state is LIVE, SYNCING while the worker is connecting or the view is being built, MISSING
    while a required input is not installed, or STALE in any other trouble.
    """

    state: SourceState
    message: str = ""  # Why, unless it is live.
    served: bool = False  # Reads that accept old state are known to be answered.


_BUILDING = Condition(SourceState.SYNCING, "it has not been built yet")


class Session:
    def __init__(self, view: ViewDefinition, on_change: Callable[[], None] = lambda: None) -> None:
        self.condition = _BUILDING
        self._on_change = on_change
        self._view = view
        self._opening = pb.DeriveRequest(definition=encode_definition(view))
        self._began = 0.0
        self._accepted = self._told = False  # On this stream: by any answer, and of a condition.
        self._delay = _FIRST_DELAY
        self._last_error = ""

    def begin(self) -> pb.DeriveRequest:
        self._began, self._accepted, self._told = time.monotonic(), False, False
        return self._opening

    def receive(self, response: pb.DeriveResponse) -> Iterator[pb.DeriveRequest]:
        name = self._view.name
        if response.HasField("built"):
            self._last_error = ""
            if absent := ", ".join(response.built.absent_inputs):
                log.warning("%s: built without %s", name, absent)
            else:
                log.info("%s: built at revision %d", name, revision_of(response.built))
        for problem in response.problems:
            log.warning("%s: %s: %s", name, problem.primary, problem.message)
        if response.HasField("condition"):
            self._told, told = True, response.condition
            self._become(Condition(decode_state(told.state), told.message, told.served))
        elif response.HasField("built") and not self._told:  # All that an older muxd says.
            self._become(Condition(SourceState.LIVE, served=True))
        elif not self._accepted:
            self._become(_BUILDING)
        self._accepted = True
        return answers(self._view, response)

    def retry_delay(self, error: MuxdError, code: grpc.StatusCode | None) -> float:
        """Seconds to wait after a stream's end. Raises the one error that waiting cannot cure."""
        state = SourceState.MISSING if isinstance(error, NotFoundError) else SourceState.STALE
        if isinstance(error, UnavailableError) or code is grpc.StatusCode.ALREADY_EXISTS:
            state = SourceState.SYNCING
        self._become(Condition(state, str(error)))
        if isinstance(error, InvalidArgumentError):
            raise error
        if str(error) != self._last_error:
            log.warning("%s: %s; registering again", self._view.name, error)
        self._last_error = str(error)
        # Only a stream that lasted resets the backoff, since each new one costs a whole build.
        if time.monotonic() - self._began > 2 * _MAX_DELAY:
            self._delay = _FIRST_DELAY
        delay, self._delay = self._delay, min(2 * self._delay, _MAX_DELAY)
        return random.uniform(delay / 2, delay)

    def close(self, why: str) -> None:
        self._become(Condition(SourceState.STALE, why))

    def _become(self, condition: Condition) -> None:
        self.condition = condition
        self._on_change()
