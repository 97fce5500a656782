"""A watch that blocks."""

import threading
from typing import Any, Self

import grpc

from muxd_client._events import Event
from muxd_client._watch import BaseWatch, WatchState
from muxd_client.v1 import muxd_pb2 as pb


class Watch(BaseWatch):
    """An endless iterator of events, which reconnects and resumes by itself.

    It raises only errors that retrying cannot help, and ends when it or its client is closed.
    It reads only when asked, so a slow consumer slows the stream. One thread at a time may read,
    and any may close it.
    """

    def __init__(self, state: WatchState) -> None:
        super().__init__(state)
        self._closed = threading.Event()
        self._dialling = threading.RLock()  # Or a stream could open just after `close`.

    def close(self) -> None:
        with self._dialling:
            self._closed.set()
            self._state.hang_up()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self._closed.is_set():
            if event := self._state.subscription.next_event():
                return event
            self._advance()
        raise StopIteration

    def _next_batch(self) -> list[pb.Event] | None:
        """The events of the next response, which may have none. None once closed."""
        while not self._closed.is_set():
            if self._advance():
                return self._state.subscription.rest_of_batch()
        return None

    def _advance(self) -> bool:
        """Back off, dial or read. Returns whether a response came."""
        state = self._state
        if (call := state.call) is not None:
            try:
                outcome = _read(call)
            except BaseException:
                state.hang_up()  # An interrupted read may lose a response, so resume instead.
                raise
            if not self._closed.is_set():
                state.received(outcome)
        elif state.backoff:
            self._closed.wait(state.backoff)
        else:
            with self._dialling:
                if not self._closed.is_set():
                    state.dial()
        return state.connected


def _read(call: Any) -> object:
    try:
        return next(call, None)
    except grpc.RpcError as error:
        return error
