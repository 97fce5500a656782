"""What readers wait for. Proofs are requested only to meet these."""

import enum
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from muxd.api.errors import HubError
from muxd.core.lane import Lane
from muxd.core.source import Source


class Want(enum.Enum):
    SERVING = enum.auto()  # The source has a state to serve.
    DOMAIN = enum.auto()  # Its revisions are comparable with the peer's.
    HISTORY = enum.auto()  # Its log reaches back to the revision.
    EXISTS = enum.auto()  # The cluster has reached the revision.
    CERTAIN = enum.auto()  # Its state at exactly the revision is known to be true.
    FRONTIER = enum.auto()  # It is complete through the revision.
    SNAPSHOT = enum.auto()  # The same, and worth a relist if it cannot be proved.
    READ = enum.auto()  # It can be read as of the revision, even if its log has gaps below that.


class Need(NamedTuple):
    source: Source
    want: Want
    revision: int = 0
    peer: Source | None = None
    blocking: bool = True  # Events or a snapshot are held until it is met.

    @property
    def met(self) -> bool:
        source = self.source
        match self.want:
            case Want.SERVING:
                return source.serving
            case Want.DOMAIN:
                return self.peer is not None and source.domain is self.peer.domain
            case Want.HISTORY:
                return source.log.start <= self.revision
            case Want.EXISTS:
                return source.progress.head >= self.revision
            case Want.CERTAIN:
                return source.is_certain(self.revision)
            case Want.FRONTIER | Want.SNAPSHOT:
                return source.progress.frontier >= self.revision
            case Want.READ:
                return source.is_readable(self.revision)


class Waiter(Protocol):
    def needs_of(self, source: Source) -> Iterable[Need]: ...

    def blocked_for(self, source: Source, now: float) -> float: ...

    def not_reached(self, source: Source, current: int) -> None:
        """What it needs is beyond the cluster's current revision."""

    def wake(self) -> None: ...

    def fail(self, error: HubError) -> None: ...


Unmet = list[tuple[Waiter, Need]]


def unmet_needs(source: Source, waiters: Iterable[Waiter]) -> Unmet:
    """Those that name a revision."""
    return [(w, n) for w in waiters for n in w.needs_of(source) if n.revision and not n.met]


def tell_unreached(unmet: Unmet, waiters: Collection[Waiter], current: int) -> None:
    """Judge needs by a revision that was read after they arose."""
    for waiter, source in {w: need.source for w, need in unmet if need.revision > current}.items():
        if waiter in waiters:
            waiter.not_reached(source, current)


def merge_needs(lanes: Sequence[Lane]) -> list[Need]:
    """What stands in the way of reading these lanes in one order at all."""
    first = lanes[0].source
    if all(lane.source.serving and lane.source.domain is first.domain for lane in lanes):
        return []
    sources = dict.fromkeys(lane.source for lane in lanes)
    return [Need(source, Want.SERVING) for source in sources if not source.serving] or [
        Need(source, Want.DOMAIN, peer=first)
        for source in sources
        if source.domain is not first.domain
    ]


def frontier_needs(lanes: Sequence[Lane], want: Want, revision: int) -> list[Need]:
    """What stands in the way of the lanes' watermark reaching a revision."""
    return merge_needs(lanes) or [
        need
        for source in dict.fromkeys(lane.source for lane in lanes)
        if not source.semantics.polled
        and not (need := Need(source, want, source.align(revision))).met
    ]


def snapshot_needs(lanes: Sequence[Lane], minimum: int) -> list[Need]:
    """What stands in the way of a snapshot at the lanes' watermark."""
    return frontier_needs(lanes, Want.SNAPSHOT, floor(lanes, minimum))


def floor(lanes: Sequence[Lane], minimum: int) -> int:
    """The earliest revision, from a minimum on, as of which all the lanes could be read."""
    if lanes[0].source.semantics.polled:
        return lanes[0].source.progress.frontier
    return max(lanes[0].source.align(minimum), *(lane.source.log.start for lane in lanes))


def watermark(lanes: Sequence[Lane]) -> int:
    return min(lane.source.progress.frontier for lane in lanes)
