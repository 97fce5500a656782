"""What a source's revisions mean, and how far it is proved complete."""

from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from muxd.api.resource import WHOLE, Part
from muxd.core.cache import Change

# A frontier further behind than this needs another proof anyway.
REMEMBERED_REVISIONS = 4096
_FORGOTTEN_AT_ONCE = 512  # Each time, every source of the domain is visited.
_MAX_PARTS = 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class Semantics:
    """Fixed for an epoch."""

    shared: bool = False  # Several of its changes may have one revision.
    exclusive: bool = False  # No other resource can have a revision that it has.
    audited: bool = False  # It may be in etcd, whose lists are strict enough to show a restore.
    polled: bool = False  # Its revisions are made up, and mean nothing outside this process.
    derived: bool = False  # Its events are computed from other sources', and only as sure as those.

    @classmethod
    def watched(cls, storage: str, aggregated: bool | None) -> "Semantics":
        """Where muxd cannot tell whether a resource is aggregated, each takes its safe side."""
        local = aggregated is False
        return cls(shared=not local or storage == "events", exclusive=local, audited=not aggregated)


class Claims:
    """Whose recent revisions were. In one etcd, an event at n rules out other resources' at n."""

    def __init__(self) -> None:
        self.owners: dict[int, str] = {}
        self._ends: list[int] = []  # Sorted: the last revision of each unbroken run.
        self._of: dict[str, list[int]] = {}  # Sorted, by storage.

    @property
    def is_full(self) -> bool:
        return len(self.owners) >= REMEMBERED_REVISIONS

    def add(self, revision: int, storage: str) -> None:
        """The first claim stands, since a reader may have relied on it."""
        owners, ends = self.owners, self._ends
        if revision in owners:
            return
        owners[revision] = storage
        insort(self._of.setdefault(storage, []), revision)
        if revision - 1 in owners:
            del ends[bisect_left(ends, revision - 1)]
        if revision + 1 not in owners:
            insort(ends, revision)

    def forget_oldest(self) -> None:
        forgotten = sorted(self.owners)[:_FORGOTTEN_AT_ONCE]
        for storage in set(map(self.owners.pop, forgotten)):
            own = self._of[storage]
            del own[: bisect_right(own, forgotten[-1])]
            if not own:
                del self._of[storage]
        del self._ends[: bisect_right(self._ends, forgotten[-1])]

    def past(self, revision: int, storage: str) -> int:
        """Step over the next revisions that are known to be other resources'."""
        if revision + 1 not in self.owners:
            return revision
        end, own = self._ends[bisect_right(self._ends, revision)], self._of.get(storage)
        if own and own[-1] > revision:
            return min(end, own[bisect_right(own, revision)] - 1)
        return end

    def run_after(self, revision: int) -> tuple[int, set[str]]:
        """How far the next revisions are all claimed, and by whom."""
        end = self.past(revision, "")
        return end, set(map(self.owners.__getitem__, range(revision + 1, end + 1)))


_NO_CLAIMS = Claims()


class Lists:
    """What lists of one part have proved."""

    def __init__(self) -> None:
        self.frontier = 0  # A late event takes this back.
        self.passed = 0  # The highest that it has been.
        self.matched: deque[int] = deque(maxlen=1024)


class Progress:
    """Four revisions: stream <= sure <= frontier <= head.

    stream    Proved by the source's own events and bookmarks. Its watch is reopened from here.
    sure      Also by other resources' events and the ledger. Nothing up to it can be missing.
    frontier  Also by lists. A list cannot see an object that came and went while the stream
              lagged, so an event may still turn up at or below this, and take it back to `sure`.
              A part that was listed by itself has a frontier of its own, further on.
    head      The cluster is known to have reached it.

    Each is carried over other resources' events when it is read, so those cost a quiet source
    nothing, and nobody can see the difference.
    """

    def __init__(self, revision: int) -> None:
        self.stream = self._sure = self._frontier = self._head = revision
        self.compacted = 0  # Upstream could not list at this revision.
        self.parts: dict[Part, Lists] = {}
        self.last_listed = 0
        # Where lists that prove nothing matched.
        self.readable: deque[tuple[Part, int]] = deque(maxlen=64)
        self._claims, self._storage = _NO_CLAIMS, ""

    @property
    def sure(self) -> int:
        if self._sure + 1 in self._claims.owners:
            self._sure = self._past(self._sure)
        return self._sure

    @sure.setter
    def sure(self, revision: int) -> None:
        self._sure = revision

    @property
    def frontier(self) -> int:
        if self._frontier + 1 in self._claims.owners:
            self._frontier = self._past(self._frontier)
            self.reached(self._frontier)
        return self._frontier

    @frontier.setter
    def frontier(self, revision: int) -> None:
        self._frontier = revision

    @property
    def head(self) -> int:
        return max(self.frontier, self._head)

    def frontier_of(self, part: Part) -> int:
        frontier = self.frontier
        for listed in self.lists_of(part) if part != WHOLE else ():
            if listed.frontier > frontier:
                frontier = listed.frontier = self._past(listed.frontier)
        return frontier

    def heed(self, claims: Claims, storage: str) -> None:
        """From now on, go by these claims of storages other than its own."""
        self.catch_up()
        self._claims, self._storage = claims, storage

    def catch_up(self) -> None:
        """Take all that the claims prove. A reader may have gone as far without asking."""
        self.carry(self._past)
        for listed in self.parts.values():
            listed.frontier = listed.frontier and self._past(listed.frontier)

    def may_stop_before(self, revision: int) -> bool:
        """Whether a claim of this revision may carry it further. Parts are too many to check."""
        in_parts = len(self.parts) > (WHOLE in self.parts)
        return in_parts or revision - 1 in (self.frontier, self.sure)

    def streamed(self, revision: int) -> bool:
        if revision <= self.stream:
            return False
        self.stream = revision
        if revision > self._sure:
            self._sure = revision
            if revision > self._frontier:
                self._frontier = revision
                self.reached(revision)
        return True

    def listed(self, revision: int, part: Part) -> None:
        listed = self.parts.setdefault(part, Lists())
        listed.matched.append(revision)
        listed.frontier = max(listed.frontier, revision)
        self.last_listed = max(self.last_listed, revision)
        if part == WHOLE:
            self.frontier = max(self.frontier, revision)
        self.reached(revision)

    def unsettle(self, change: Change) -> None:
        """Forget where a change alters what was readable, and what the stream has passed."""
        states = [state for state in (change.previous, change.record) if state]
        kept = [
            (part, at)
            for part, at in self.readable
            if at >= change.revision and not any(map(part.covers, states))
        ]
        self.readable.clear()
        self.readable += kept

    def lists_of(self, part: Part) -> list[Lists]:
        """Those that cover a part."""
        return [self.parts[p] for p in part.within if p in self.parts] if self.parts else []

    def retract(self, part: Part, revision: int) -> int:
        """Withdraw the list proofs that missed an event. How far they went, or zero if none did."""
        self.catch_up()
        if whole := self.parts.get(WHOLE):
            whole.frontier = self.frontier
        passed = 0
        for listed in self.lists_of(part):
            listed.passed = max(listed.passed, listed.frontier)
            if revision <= listed.passed:
                listed.frontier, passed = 0, max(passed, listed.passed)
        self.frontier = self.sure if revision <= self.frontier else self.frontier
        return passed

    def has_room(self) -> bool:
        """For another part. One can be forgotten once the whole source is proved as far."""
        if len(self.parts) >= _MAX_PARTS:
            for part, listed in list(self.parts.items()):
                if part != WHOLE and max(listed.frontier, listed.passed) <= self.frontier:
                    del self.parts[part]
        return len(self.parts) < _MAX_PARTS

    def reached(self, revision: int) -> None:
        if revision > self._head:
            self._head = revision

    def carry(self, past: Callable[[int], int]) -> bool:
        """Move each proof over the revisions that are known to be others'."""
        before = self.sure, self.frontier
        self.sure = past(self.sure)
        self.frontier = past(max(self.frontier, self.sure))
        self.reached(self.frontier)
        return before != (self.sure, self.frontier)

    def _past(self, revision: int) -> int:
        return self._claims.past(revision, self._storage)
