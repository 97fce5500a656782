"""What a source's revisions mean, and how far it is proved complete."""

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass

from muxd.api.resource import WHOLE, Part

# A frontier further behind than this needs another proof anyway.
REMEMBERED_REVISIONS = 4096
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
        self.owners: OrderedDict[int, str] = OrderedDict()

    def add(self, revision: int, storage: str) -> None:
        self.owners[revision] = storage
        if len(self.owners) > REMEMBERED_REVISIONS:
            self.owners.popitem(last=False)

    def past(self, revision: int, storage: str) -> int:
        """Step over the next revisions that are known to be other resources'."""
        while self.owners.get(revision + 1, storage) != storage:
            revision += 1
        return revision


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
    """

    def __init__(self, revision: int) -> None:
        self.stream = self.sure = self.frontier = self.head = revision
        self.compacted = 0  # Upstream could not list at this revision.
        self.parts: dict[Part, Lists] = {}
        self.last_listed = 0
        # Where lists that prove nothing matched.
        self.readable: deque[tuple[Part, int]] = deque(maxlen=64)

    def streamed(self, revision: int) -> bool:
        if revision <= self.stream:
            return False
        self.stream = revision
        if revision > self.sure:
            self.sure = revision
            if revision > self.frontier:
                self.frontier = revision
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

    def lists_of(self, part: Part) -> list[Lists]:
        """Those that cover a part."""
        return [self.parts[p] for p in part.within if p in self.parts] if self.parts else []

    def retract(self, part: Part, revision: int) -> int:
        """Withdraw the list proofs that missed an event. How far they went, or zero if none did."""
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
        if revision > self.head:
            self.head = revision

    def carry(self, past: Callable[[int], int]) -> bool:
        """Move each proof over the revisions that are known to be others'."""
        before = self.sure, self.frontier
        self.sure = past(self.sure)
        self.frontier = past(max(self.frontier, self.sure))
        self.reached(self.frontier)
        return before != (self.sure, self.frontier)
