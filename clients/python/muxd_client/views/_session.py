"""What the two workers share: muxd's news, and when to register again. It does no I/O."""

import random
import time
from collections.abc import Iterator

from muxd_client._errors import InvalidArgumentError, MuxdError
from muxd_client._wide import revision_of
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._definition import ViewDefinition, encode_definition
from muxd_client.views._tasks import answers, log

_FIRST_DELAY = 0.1
_MAX_DELAY = 5.0


class Session:
    def __init__(self, view: ViewDefinition) -> None:
        self._view = view
        self._opening = pb.DeriveRequest(definition=encode_definition(view))
        self._began = 0.0
        self._delay = _FIRST_DELAY
        self._last_error = ""

    def begin(self) -> pb.DeriveRequest:
        self._began = time.monotonic()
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
        return answers(self._view, response)

    def retry_delay(self, error: MuxdError) -> float:
        """Seconds to wait after a stream's end. Raises the one error that waiting cannot cure."""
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
