"""What a reader hands to a transport."""

from collections.abc import Hashable

import msgspec

from muxd.api.events import EventType, Reason, State
from muxd.api.record import Record, metadata_of, restamp
from muxd.core.cursor import Places
from muxd.core.lane import Lane
from muxd.core.log import Change

# A batch ends once it passes this size. grpcio charges by the message, not by the event.
BATCH_BYTES = 1 << 20
# An event's share of that besides its object, so that a batch of tiny objects is bounded too.
EVENT_BYTES = 256


class ObjectEvent(msgspec.Struct, frozen=True, gc=False):
    """ADDED, MODIFIED or DELETED. In a snapshot, it has neither a change nor places."""

    type: EventType
    lane: Lane
    record: Record
    change: Change | None = None
    places: Places | None = None

    @property
    def revision(self) -> int:
        return 0 if self.lane.source.polled else self.record.revision

    @property
    def left_selector(self) -> bool:
        return self.type is EventType.DELETED and not (self.change and self.change.deleted)

    def body(self, *, metadata_only: bool) -> bytes:
        if self.left_selector:
            return self._form("left", metadata_only)
        if not metadata_only:
            return self.record.body
        return self._form("current", True) if self.change else metadata_of(self.record.body)

    def previous(self, *, metadata_only: bool) -> bytes:
        if not (self.change and self.change.previous) or self.type is EventType.ADDED:
            return b""
        return self._form("previous", True) if metadata_only else self.change.previous.body

    def _form(self, state: str, metadata_only: bool) -> bytes:
        def make() -> bytes:
            record = self.record if state == "current" else change.previous
            assert record
            body = metadata_of(record.body) if metadata_only else record.body
            # Whoever could see the object until now must not learn what it has become.
            return restamp(body, self.revision) if state == "left" and self.revision else body

        assert self.change
        change = self.change
        return self.lane.source.log.encoding(change, (state, metadata_only), make)


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    """SYNCED, BOOKMARK, STATUS or RESET: about one lane, or without one, about all."""

    type: EventType
    lane: Lane | None = None
    revision: int = 0
    places: Places | None = None
    state: State | None = None
    reason: Reason | None = None
    message: str = ""


Event = ObjectEvent | Notice


class Batch(msgspec.Struct):
    """Readers that are in step get the same batch, so transports keep its encodings on it."""

    events: list[Event]
    before: Places | None = None  # If set, the place to resume from until an event gives one.
    last: bool = False  # It held every change that could be released.
    encodings: dict[Hashable, bytes] = {}
