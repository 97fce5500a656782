"""What concerns several sources: which cluster and history they follow, and which share a store."""

from collections.abc import Collection

from muxd.api import events
from muxd.api.errors import Unordered
from muxd.api.events import Reason
from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.audit import Auditor
from muxd.core.backfill import Backfiller
from muxd.core.follow import Follower, Footing
from muxd.core.machine import Finished, Idle, Machine, Rules, State
from muxd.core.need import Waiter
from muxd.core.proof import Prover
from muxd.core.source import Source

# Between two reads of the UID, however many watches are reopened.
_PAUSE_SECONDS = 5.0


class Tracker:
    """The four machines of a source that upstream feeds."""

    def __init__(self, cluster: "Cluster", source: Source, waiters: Collection[Waiter]) -> None:
        self._cluster, rules = cluster, cluster.rules
        self.source, self._breaks = source, cluster.breaks
        self.follower = Follower(source, rules, cluster.restored_from, self._request_ended)
        self.auditor = Auditor(source, rules, lambda *why: cluster.mismatched(source, *why))
        self.prover = Prover(self.follower, self.auditor, waiters, rules)
        self.backfiller = Backfiller(source, waiters, rules, cluster.backfills)
        self.machines = self.follower, self.auditor, self.prover, self.backfiller
        cluster.trackers.append(self)

    def attend(self) -> None:
        self.prover.wake()
        if self.source.may_recover(self.source.log.start):
            self.backfiller.wake()

    def close(self) -> None:
        self._cluster.trackers.remove(self)
        self.backfiller.leave_queue()
        self.follower.state = Finished()  # The last one may hold most of a watch-list.

    def _request_ended(self, broken: bool | None) -> None:
        cluster = self._cluster
        cluster.breaks += bool(broken)
        if broken is None:  # If others have broken meanwhile, this watch may have been dead.
            broken = self._breaks != cluster.breaks
        self._breaks = cluster.breaks
        cluster.doubt(broken=broken)
        if broken and self.follower.footing is Footing.SOUND:
            self.auditor.suspect()


class Cluster(Machine):
    """Reads the UID of whichever cluster the API server's address leads to, when in doubt."""

    def __init__(self, rules: Rules) -> None:
        super().__init__(Idle(), rules)
        self.rules = rules
        self.uid = ""  # Empty where muxd may not read it.
        self.restored_from = 0  # Places up to here may be from a history that was replaced.
        self.breaks = 0  # Of any source's requests.
        self.trackers: list[Tracker] = []
        self.backfills: dict[Machine, None] = {}
        self._asked = self._doubtful = self._refused = False

    @property
    def unchecked(self) -> bool:
        """Whether a request must wait for the UID: no watch would have shown a change of it."""
        return not self._asked or not (self.trackers or self._refused)

    def doubt(self, *, broken: bool) -> None:
        """A request has ended, and the next may reach another cluster."""
        if broken or not self._refused:
            self._doubtful = True
            self.wake()

    def identified(self, uid: str) -> None:
        """Take the answer of any read of the UID. They are made one at a time."""
        before, self.uid, self._asked = self.uid, uid or self.uid, True
        # A server that is starting refuses everything, and then no source is live either.
        live = any(t.source.health.state is events.State.LIVE for t in self.trackers)
        self._refused = live and not self.uid
        if before and before != self.uid:
            why = "the API server's address leads to another cluster"
            self._start_over(self.trackers, Reason.CLUSTER, why)

    def mismatched(self, witness: Source, reason: Reason, why: str) -> None:
        """After a restore, its whole domain starts over. Other sources check for themselves."""
        self.doubt(broken=True)
        domain = witness.domain.members if reason is Reason.RESTORED else [witness]
        # One that has nothing to audit may be about to get a list from before the restore.
        lost = [t for t in self.trackers if t.source in domain or not t.source.log.start]
        self._start_over(lost, reason, why)
        for tracker in self.trackers:
            tracker.auditor.suspect()

    def _start_over(self, trackers: list[Tracker], reason: Reason, why: str) -> None:
        heads = (t.source.progress.head for t in trackers if not t.source.semantics.polled)
        self.restored_from = max([self.restored_from, *heads])
        for tracker in trackers:
            tracker.follower.start_over(reason, why, self.restored_from)

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        match state, answer:
            case Idle(), None if self._doubtful:
                self._doubtful = False
                return State(request=ask.Identify())
            case _, None if now >= state.until:
                return Idle()
            case _, ask.Done():
                self._backoff.reset()
                return State(until=now + _PAUSE_SECONDS)
            case _, UpstreamError() as error:
                self._doubtful = True
                return State(until=now + self._backoff.delay(error.retry_after))
        return state


class Measuring(State):
    epochs: tuple[int, int]
    revisions: list[int]


class Comparison(Machine):
    """Joins two sources' domains, or fails those who wait for that.

    No API says which resources share an etcd. So it reads the revision of one, the other, and the
    first again: in one store, the middle read falls between. A source leaves its domain whenever
    it relists, and is then compared again.
    """

    def __init__(self, a: Source, b: Source, waiters: Collection[Waiter], rules: Rules) -> None:
        """The waiters are those of `b`."""
        super().__init__(Idle(until=0), rules)
        self._a, self._b = a, b
        self._waiters = waiters

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        a, b = self._a, self._b
        match state, answer:
            case Idle(), None if now >= state.until:
                if not (self.applicants() and a.serving and b.serving):
                    return Finished()
                if obstacle := _known_obstacle(a, b) or _known_obstacle(b, a):
                    return self._refuse(obstacle)
                return Measuring((a.epoch, b.epoch), [], request=ask.Revision(a))
            case Measuring(epochs=epochs, revisions=[before, between]), int() as after:
                if epochs != (a.epoch, b.epoch) or after < before:  # They are of two histories.
                    return Idle(until=now + self._backoff.delay())
                if not before <= between <= after:
                    why = f"they are in different stores, at revisions {after} and {between}"
                    return self._refuse(why)
                a.domain.absorb(b.domain)
                for member in a.domain.members:
                    member.observer.advanced()
                return Finished()
            case Measuring(epochs=epochs, revisions=read), int() as revision:
                return Measuring(epochs, [*read, revision], request=ask.Revision(a if read else b))
            case _, UpstreamError() as error:
                return Idle(until=now + self._backoff.delay(error.retry_after))
        return state

    def applicants(self) -> list[Waiter]:
        a, b = self._a, self._b
        return [w for w in self._waiters if any(n.peer is a and not n.met for n in w.needs_of(b))]

    def _refuse(self, obstacle: str) -> State:
        for waiter in self.applicants():
            waiter.fail(Unordered(f"{self._a.name} and {self._b.name}", obstacle))
        return Finished()


def _known_obstacle(source: Source, other: Source) -> str | None:
    resource = source.resource
    if source.semantics.polled:
        return f"{resource.name} has no ordered revisions"
    if source.semantics.derived:
        return f"{resource.name} is a view, with revisions of its own"
    if source.traits.aggregated and resource.group != other.resource.group:
        return f"{resource.name} is an aggregated API, with revisions of its own"
    return None
