"""Proofs by metadata lists: of one part of a source, or of many narrowed sources at once."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from muxd.api.resource import WHOLE, Part
from muxd.api.upstream import UpstreamError
from muxd.api.work import Work
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.budget import Durations, Ticket
from muxd.core.intake import Effort, Intake, Mark, Share
from muxd.core.listed import Identities, Identity
from muxd.core.machine import Backoff, Finished, Idle, Machine, Rules, State
from muxd.core.need import Unmet, Want

# The lister of a part outlives its last need by this long, and with it what it knows of the cost.
_LINGER = 10.0
# A list across namespaces that is forbidden, or not worth its size, is not tried again for this.
_REFUSED_SECONDS = 3600.0


class Listing(State):
    sent: Mark
    exactly: int


class Lister(Effort):
    def __init__(self, part: Part, intake: Intake, share: Share, rules: Rules) -> None:
        super().__init__(intake, share, rules)
        self.durations = Durations()
        self.part, self._ends = part, math.inf
        self._exact_backoff = Backoff(rules.chance)
        self._exact_not_before = 0.0
        self._exact_is_next = False  # They alternate, so that neither starves the other.

    def interval(self, now: float) -> float:
        size = self._source.cache.size(self.part)
        return self._rules.costs.interval(*size, self.durations.usual(now))

    def lend(self, now: float) -> bool:
        """Whether another may make its next list just now. If so, that counts towards its pace."""
        due = max(self._not_before, self._intake.useless_until(self.part))
        if now < due or not isinstance(self.state, Idle) or self._share(self, now):
            return False
        self._not_before, self._ends = now + self.interval(now), math.inf
        self.wake()
        return True

    def _attempt(self, idle: State, unmet: Unmet, now: float) -> State:
        if unmet and now < (until := self._intake.useless_until(self.part)):
            idle.until = until
            return idle
        # Where lists prove nothing, one may still show what the state at a revision is.
        exact = [n.revision for _, n in unmet if n.want is Want.CERTAIN or not self._rules.lists]
        fresh = len(exact) < len(unmet)
        if exact and now >= self._exact_not_before and (self._exact_is_next or not fresh):
            at = min(exact)
        elif fresh:
            at = 0
        elif exact:
            idle.until = self._exact_not_before
            return idle
        elif self.part == WHOLE:
            return idle
        else:
            idle.until = self._ends = min(self._ends, now + _LINGER)
            return Finished() if now >= self._ends else idle
        self._exact_is_next, self._ends = not at, math.inf
        return Listing(self._intake.mark(now), at, request=ask.ListIdentities(at, self.part))

    def _continue(self, state: State, answer: Answer | None, now: float) -> State:
        if isinstance(state, Listing) and isinstance(answer, Identities | UpstreamError):
            return self._listed(state, answer, now)
        return state

    def _listed(self, state: Listing, answer: Identities | UpstreamError, now: float) -> State:
        source, intake, ticket = self._source, self._intake, self.ticket
        sent, exactly = state.sent, state.exactly
        intake.count("exact" if exactly else "list", now - sent.time)
        if not exactly:
            self.durations.add(ticket.seconds, now)
        seconds = ticket.seconds if exactly else self.durations.usual(now)
        pace = self._rules.costs.interval(*source.cache.size(self.part), seconds)
        self._not_before = min(ticket.began, now) + pace
        if isinstance(answer, UpstreamError):
            return (
                self._exact_failed(answer, exactly, now) if exactly else self._failed(answer, now)
            )
        (self._exact_backoff if exactly else self._backoff).reset()
        sent = sent._replace(head=0) if exactly else sent  # It was asked for an old revision.
        matched = intake.take_list(
            sent, answer, now, as_proof=self._rules.lists, exact=bool(exactly)
        )
        if not (matched or exactly):
            intake.relist_for_snapshots(self._unmet(now), now)
        return Idle()

    def _exact_failed(self, error: UpstreamError, exactly: int, now: float) -> State:
        self._health.unproved_because = str(error)
        if error.status in ask.NO_EXACT_LIST:
            progress = self._source.progress
            progress.compacted = max(progress.compacted, exactly)
            self._source.observer.changed()
        else:  # Only those who want this revision wait for it, so this slows no other proof.
            self._exact_not_before = now + self._exact_backoff.delay(error.retry_after)
        return Idle()


class ListingAll(State):
    sent: dict[Intake, Mark]


class Family(Machine):
    """The sources that narrow one resource to a namespace each. One list can prove them all.

    The rest of the resource may be forbidden or huge. Each then lists for itself.
    """

    def __init__(self, rules: Rules) -> None:
        super().__init__(Idle(), rules)
        self.ticket: Ticket = Ticket()
        self.members: dict[Intake, Callable[[], None]] = {}  # With what wakes its prover.
        self.interval = 0.0
        self._durations = Durations()
        self._wanted = False
        self._not_before = self._unusable_until = 0.0

    def is_usable(self, now: float) -> bool:
        return now >= self._unusable_until

    def want(self, payers: Iterable[Hashable]) -> None:
        self._rules.budget.bill(self.ticket, payers)
        if not self._wanted:
            self._wanted = True
            self.wake()

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        match state, answer:
            case _ if not self.members:
                return state if isinstance(state, Finished) else Finished()
            case Idle(), None if self._wanted and now >= self._not_before:
                sources = [member.source for member in self.members]
                own = sum(len(source.cache.store) for source in sources)
                most = own + len(sources) * self._rules.costs.request
                self.ticket.restart()
                sent = {
                    m: m.mark(now)
                    for m in self.members
                    if m.source.serving and not m.source.unchecked
                }
                return ListingAll(sent, request=ask.ListAcross(sources[0], most))
            case Idle(), None:
                state.until = self._not_before if self._wanted else math.inf
            case ListingAll(sent=sent), Identities() as identities:
                return ListingAll(sent, request=ask.Compute(_share_out(identities, sent)))
            case ListingAll(sent=sent), ask.Computed((shares, listed)):
                self._compare(sent, shares, listed, now)
                return self._done()
            case ListingAll(), UpstreamError() as error:
                refused = error.status in (403, ask.TOO_LARGE)
                pause = _REFUSED_SECONDS if refused else self._backoff.delay(error.retry_after) + 1
                self._unusable_until = now + pause
                return self._done()
        return state

    def _compare(
        self, sent: dict[Intake, Mark], shares: dict[Intake, Identities], listed: int, now: float
    ) -> None:
        objects = size = 0
        for i, (member, mark) in enumerate(sent.items()):
            source = member.source
            objects, size = objects + len(source.cache.store), size + source.cache.store.bytes
            if not i:
                member.count("list", now - mark.time)
            if member in self.members and not source.marker:
                member.take_list(mark, shares[member], now, as_proof=True)
        self._backoff.reset()
        self._durations.add(self.ticket.seconds, now)
        usual = self._durations.usual(now)
        self.interval = self._rules.costs.interval(listed, size * listed // (objects or 1), usual)
        self._not_before = min(self.ticket.began, now) + self.interval

    def _done(self) -> State:
        """Whoever still wants a list says so again."""
        self._wanted = False
        self.ticket.payers.clear()
        for wake in self.members.values():
            wake()
        return Idle()


def _share_out(
    answer: Identities, members: Iterable[Intake]
) -> Work[tuple[dict[Intake, Identities], int]]:
    """Each member's part of a list, and the length of the whole."""
    by_namespace: dict[str, dict[str, Identity]] = defaultdict(dict)
    for key, identity in answer.by_key.items():
        by_namespace[key.partition("/")[0]][key] = identity
        yield
    shares = {}
    for member in members:
        shares[member] = Identities(by_namespace[member.source.scope.namespace], answer.revision)
        if answer.revision >= member.source.log.start:
            yield from shares[member].tally(member.source.cache)
    return shares, len(answer.by_key)
