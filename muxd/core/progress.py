"""What a source's revisions mean, and how far it is proved complete."""

from collections import OrderedDict, deque
from dataclasses import dataclass

# A frontier further behind than this needs another proof anyway.
REMEMBERED_REVISIONS = 4096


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


class Progress:
    """Four revisions, none of which falls within an epoch: stream <= sure <= frontier <= head.

    stream    Proved by the source's own events and bookmarks. Its watch is reopened from here.
    sure      Also by other resources' events. Nothing at or below it can be missing.
    frontier  Also by lists. A list cannot see an object that came and went while the stream
              lagged, so an event may still turn up at or below this. That ends the epoch.
    head      The cluster is known to have reached it.
    """

    def __init__(self, revision: int) -> None:
        self.stream = self.sure = self.frontier = self.head = revision
        self.compacted = 0  # Upstream could not list at this revision.
        self.matched: deque[int] = deque(maxlen=1024)  # Where lists have proved it.
        self.readable: deque[int] = deque(maxlen=64)  # Where lists that prove nothing matched.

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

    def listed(self, revision: int) -> None:
        self.matched.append(revision)
        self.frontier = max(self.frontier, revision)
        self.reached(revision)

    def reached(self, revision: int) -> None:
        if revision > self.head:
            self.head = revision

    def skip(self, claims: Claims, storage: str) -> None:
        """Carry each proof as far as other resources' events take it."""
        self.sure = claims.past(self.sure, storage)
        self.frontier = claims.past(max(self.frontier, self.sure), storage)
        self.reached(self.frontier)
