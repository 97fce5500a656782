"""The subscribers of one feed. Those who are in step cost nothing but their writes."""

from collections.abc import Callable
from typing import Protocol

from muxd.aio.dispatch import Audience
from muxd.aio.slices import Dispatcher, Share
from muxd.api.work import Work
from muxd.core.feed import Batch, Feed
from muxd.core.reader import Reader, Stand

_LEAST_FOR_A_CHORUS = 8
_UNIT_BYTES = 32 << 10  # Of writes, between two looks at the clock.
# Asking a socket whether it is full costs a tenth of a write, so it is asked after this much.
_UNCHECKED_BYTES = 64 << 10


class Socket(Protocol):
    def write(self, data: bytes, /) -> None: ...

    def is_closing(self) -> bool: ...


class Outlet(Protocol):
    """Where a subscriber's changes can be written without waking it."""

    @property
    def socket(self) -> Socket: ...

    @property
    def is_full(self) -> bool: ...


class Member(Protocol):
    reader: Reader
    chorus: "Chorus | None"

    def wake(self) -> bool | None: ...


Encode = Callable[[Batch], bytes]


class Crowd:
    def __init__(self, feed: Feed, dispatcher: Dispatcher, share: Share) -> None:
        self.feed, self.size = feed, 0
        self.audience = Audience[Member](dispatcher, share, self._sing)  # Those in no chorus.
        self._choruses: dict[Encode, Chorus] = {}
        for lane in feed.lanes:
            lane.attach(self.audience.mark)

    def add(self, member: Member) -> None:
        self.audience.members[member] = None
        self.size += 1
        self.feed.expect(self.size)

    def remove(self, member: Member) -> None:
        if member.chorus:
            member.chorus.release(member)
        del self.audience.members[member]
        self.size -= 1
        if not self.size:
            for lane in self.feed.lanes:
                lane.detach()

    def seat(self, member: Member, outlet: Outlet, encode: Encode) -> None:
        """In the chorus of those who want one form of the changes, if it is in step with them."""
        if self.size >= _LEAST_FOR_A_CHORUS and (stand := member.reader.stand):
            if encode not in self._choruses:
                self._choruses[encode] = Chorus(self.audience, stand, encode)
            self._choruses[encode].admit(member, outlet, stand)

    def _sing(self) -> Work[None]:
        self.feed.changed()
        for encode, chorus in list(self._choruses.items()):
            try:
                yield from chorus.sing(self.feed)
            finally:
                if not chorus:
                    del self._choruses[encode]


class Chorus:
    """Settled readers at one place. One step is taken for all, and they learn of it on leaving."""

    def __init__(self, audience: Audience[Member], stand: Stand, encode: Encode) -> None:
        self._audience, self._encode = audience, encode
        # While a step is being written, some have had it and some not.
        self._ahead: dict[Member, Socket] = {}
        self._behind: dict[Member, Socket] = {}
        self._stand = self._before = stand
        self._outlets: dict[Member, Outlet] = {}
        self._unchecked = 0

    def __len__(self) -> int:
        return len(self._outlets)

    def admit(self, member: Member, outlet: Outlet, stand: Stand) -> None:
        if not self._outlets:
            self._stand = stand
        if stand.is_level_with(self._stand):
            del self._audience.members[member]
            member.chorus, self._ahead[member], self._outlets[member] = self, outlet.socket, outlet

    def inform(self, member: Member) -> None:
        member.reader.advance_to(self._stand if member in self._ahead else self._before)

    def release(self, member: Member) -> None:
        """It must then be woken, or read by itself."""
        self.inform(member)
        del self._outlets[member], (self._ahead if member in self._ahead else self._behind)[member]
        member.chorus, self._audience.members[member] = None, None

    def sing(self, feed: Feed) -> Work[None]:
        """Whoever it releases is woken later in the same round."""
        if not self._outlets:
            return
        try:
            if step := self._stand.step(feed):
                yield from self._send(*step)
        except Exception:  # Whoever meets it again alone ends its stream, and has it logged.
            step = None
        if not step:
            yield from self._release_all(lambda _: True)
        elif self._unchecked >= _UNCHECKED_BYTES:
            self._unchecked = 0
            yield from self._release_all(lambda outlet: outlet.is_full)

    def _send(self, batch: Batch | None, stand: Stand) -> Work[None]:
        data = self._encode(batch) if batch else b""
        self._before, self._stand = self._stand, stand
        self._unchecked += len(data)
        if batch and not batch.last:
            self._audience.mark()
        if not data:
            return
        ahead, behind = self._ahead, self._behind = self._behind, self._ahead
        unit = _UNIT_BYTES // (len(data) + 1024) or 1
        while behind:
            for _ in range(min(unit, len(behind))):
                member, socket = behind.popitem()
                try:
                    if not socket.is_closing():
                        socket.write(data)
                except Exception:
                    behind[member] = socket
                    raise
                ahead[member] = socket
            yield

    def _release_all(self, wanted: Callable[[Outlet], bool]) -> Work[None]:
        for member in list(self._outlets):
            if member.chorus is self and wanted(self._outlets[member]):
                self.release(member)
            yield
