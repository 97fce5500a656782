"""What the API server has allowed lately, which may stand while it cannot be asked."""

import asyncio
import base64
import logging
import math
import time
from collections import Counter

import msgspec

from muxd.api.facts import REVIEWS, Facts

log = logging.getLogger(__name__)

_KIND, _CLOCK = REVIEWS, "review clock"
_MAX_ENTRIES = 16_384
# A fact is rewritten only this often in its life, so it may lapse early by that fraction.
_REWRITES = 20


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] | None = None
    extra: dict[str, tuple[str, ...]] | None = None


class _Entry(msgspec.Struct):
    confirmed: float  # Unix time.
    user: User


class _Claims(msgspec.Struct):
    exp: float = math.inf


class Standing:
    """By the hash of what was asked. With no `seconds`, it keeps nothing.

    Ages must hold across restarts, so they are by the wall clock, which can be set back. Within a
    process, time here runs on regardless. Between two, the last time seen is a fact of its own,
    and nothing stands while the clock is behind that: how long muxd was down is then unknown.
    """

    def __init__(self, facts: Facts, seconds: float) -> None:
        self._facts, self._held, self.seconds = facts, facts.of(_KIND), seconds
        self._tick = min(max(seconds / _REWRITES, 1), 60)
        self._offset = -math.inf  # Of the wall clock from the monotonic one, at its highest.
        try:
            self._last_seen = msgspec.json.decode(facts.of(_CLOCK).get("", b""), type=float)
        except msgspec.DecodeError:
            self._last_seen = 0
        if not (seconds and self._last_seen):
            self._forget()
        elif self._is_behind():
            log.warning("the clock has gone back: no access decision stands until it catches up")

    def get(self, key: str) -> User | None:
        """To whom it was allowed, if that stands."""
        entry = self._entry(key)
        if entry is None or self._is_behind() or not self._is_younger(entry, self.seconds):
            return None
        return entry.user

    def has(self, key: str) -> bool:
        return key in self._held

    def is_due(self, key: str) -> bool:
        """Whether a confirmation would be worth writing."""
        entry = self._entry(key)
        return entry is None or not self._is_younger(entry, self.seconds / _REWRITES)

    def confirm(self, key: str, user: User) -> None:
        if not self.seconds:
            return
        if self._is_behind() or self._now() > time.time() + self._tick:
            self._forget()  # Their times are by another clock, and upstream is there to ask again.
        if self.is_due(key) or self.get(key) != user:
            if not self._held:
                self._note_time()
            self._facts.put(_KIND, key, msgspec.json.encode(_Entry(self._now(), user)))
            if len(self._held) > _MAX_ENTRIES:
                self._sweep(_MAX_ENTRIES * 9 // 10)

    def revoke(self, key: str) -> None:
        self._facts.drop(_KIND, key)

    def has_expired(self, token: str) -> bool:
        """By its own `exp`, if it is a JWT. Its signature was checked when it was reviewed."""
        try:
            _, claims, _ = token.split(".")
            decoded = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return False
        return decoded.exp <= self._now()

    async def keep(self) -> None:
        while self.seconds:
            if self._held and not self._is_behind():
                self._note_time()
                self._sweep(_MAX_ENTRIES)
            await asyncio.sleep(self._tick)

    def _sweep(self, most: int) -> None:
        """Drop what has lapsed, and then the oldest of whoever has the most."""
        entries = {}
        for key in list(self._held):
            if (entry := self._entry(key)) and self._is_younger(entry, self.seconds):
                entries[key] = entry
            else:
                self.revoke(key)
        if len(entries) > most:
            counts, ranks = Counter[str](), {}
            for key in sorted(entries, key=lambda key: -entries[key].confirmed):
                counts[entries[key].user.username] += 1
                ranks[key] = counts[entries[key].user.username]
            for key in sorted(ranks, key=ranks.__getitem__)[most:]:
                self.revoke(key)

    def _entry(self, key: str) -> _Entry | None:
        try:
            return msgspec.json.decode(self._held[key], type=_Entry)
        except (KeyError, msgspec.DecodeError):
            return None

    def _is_younger(self, entry: _Entry, seconds: float) -> bool:
        return -self._tick <= self._now() - entry.confirmed < seconds

    def _is_behind(self) -> bool:
        return self._now() < self._last_seen - self._tick

    def _now(self) -> float:
        # uvloop's clock stands still during a callback, which would look like a leap of the other.
        wall, steady = time.time(), time.monotonic()  # noqa: TID251
        self._offset = max(self._offset, wall - steady)
        return steady + self._offset

    def _note_time(self) -> None:
        self._last_seen = max(self._last_seen, self._now())
        self._facts.put(_CLOCK, "", msgspec.json.encode(self._last_seen))

    def _forget(self) -> None:
        for key in list(self._held):
            self.revoke(key)
        self._facts.drop(_CLOCK, "")
        self._offset, self._last_seen = -math.inf, 0
