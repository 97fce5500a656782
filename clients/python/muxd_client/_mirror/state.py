"""All that a mirror knows: its objects, its health, and whom to tell of changes."""

import inspect
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from muxd_client._errors import ConfigError, MuxdError, UnavailableError
from muxd_client._events import EventType, SourceState, decode_state
from muxd_client._mirror.assembler import Assembler
from muxd_client._mirror.indexes import Index
from muxd_client._mirror.keys import PendingKeys
from muxd_client._mirror.store import Change, Store, View
from muxd_client._query import Selection
from muxd_client._results import Resource
from muxd_client.v1 import muxd_pb2 as pb

log = logging.getLogger("muxd_client")

Handler: TypeAlias = Callable[[Change], object]


class MirrorState:
    def __init__(self, selections: Sequence[Selection | str], indexes: Mapping[str, Index]) -> None:
        self.selections = selections
        self.store = Store(indexes)
        self.assembler = Assembler(self.store)
        self.ending: MuxdError | None = None  # Why it has stopped for good.
        self.closed = False
        self.on_close: Callable[[], None] = lambda: None
        self._outage = ""
        self._troubles: dict[tuple[str, str], str] = {}
        self._handlers: tuple[Handler, ...] = ()
        self._queues: weakref.WeakSet[PendingKeys] = weakref.WeakSet()
        # Held through a commit and its handlers, so that a new handler starts between two.
        self._delivery = threading.RLock()

    @property
    def staleness(self) -> str | None:
        if self.ending:
            return str(self.ending)
        return self._outage or "; ".join(self._troubles.values()) or self.assembler.awaiting or None

    def view(self) -> View:
        if not self.assembler.synced:  # To look empty would invite the reader to delete things.
            raise self.ending or UnavailableError(f"the mirror has not synced: {self.staleness}")
        return self.store.view()

    def reached(self, revision: int) -> bool:
        """Raises if it never will."""
        if self.assembler.synced and self.store.revision >= revision:
            return True
        if self.ending:
            raise self.ending
        return False

    def add_handler(self, handler: Handler) -> None:
        if inspect.iscoroutinefunction(handler):
            raise TypeError("a handler cannot be async: read changed_keys() from a task instead")
        with self._delivery:
            self._handlers += (handler,)
            self.store.view()  # The handler is about to see this state.
            _tell([handler], [Change(EventType.ADDED, item, None) for item in self.store.objects()])

    def add_queue(self) -> PendingKeys:
        with self._delivery, self.store.lock:
            self._queues.add(queue := PendingKeys(item.key for item in self.store.objects()))
            return queue

    def receive(self, resources: Sequence[Resource], events: Sequence[pb.Event]) -> None:
        if not self.store.names:
            self._learn(resources)
        if self._outage:  # A new stream tells again of whatever is still wrong.
            self._troubles = {}
        for event in events:
            if event.type == pb.EVENT_TYPE_STATUS:
                self._note_status(event)
        self._outage = ""
        with self._delivery:
            for changes in self.assembler.apply(events):
                with self.store.lock:
                    for queue in self._queues:
                        queue.note(changes, self.store.sightings)
                _tell(self._handlers, changes)

    def disconnected(self, error: MuxdError) -> None:
        self._outage = f"disconnected: {error}"

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, MuxdError):
            log.error("the mirror crashed", exc_info=error)
            error = MuxdError(f"the mirror crashed: {error!r}")
        self.ending = self.ending or error

    def close(self) -> None:
        self.closed = True
        self.ending = self.ending or MuxdError("the mirror is closed")
        self.on_close()

    def _learn(self, resources: Sequence[Resource]) -> None:
        for selection, resource in zip(self.selections, resources, strict=True):
            spelling = selection if isinstance(selection, str) else selection.resource
            self.store.names[spelling] = self.store.names[resource.name] = resource.name
        for name, index in self.store.indexes.items():
            if index.resource not in self.store.names:
                raise ConfigError(f"index {name} is of {index.resource}, which is not mirrored")

    def _note_status(self, event: pb.Event) -> None:
        # A resource can have a source in each namespace. An older muxd names none, so there a
        # resource has its latest status.
        source, state = (event.resource, event.source), decode_state(event.state)
        troubles = dict(self._troubles)  # Another thread may be reading them.
        if state in (SourceState.LIVE, SourceState.POLLING):
            troubles.pop(source, None)
        else:
            troubles[source] = f"{event.resource} is {state} ({event.message})"
        self._troubles = troubles


def _tell(handlers: Sequence[Handler], changes: Iterable[Change]) -> None:
    for change in changes if handlers else ():
        for handler in handlers:
            try:
                handler(change)
            except Exception:
                log.exception("a handler failed on %s %s", change.type, change.key)
