"""One source's account with the ledger: it is complete up to the first change that it still owes.

A wrong etcd, prefix or directory would make it owe nothing, which is a false proof. So the account
opens only after two checks, and every event that the source takes must then be in the ledger.

    Idle --> Comparing (etcd's revision, the API server's, etcd's) --> Witnessing --> Idle
"""

import math
from collections import Counter
from collections.abc import Callable, Collection

from sortedcontainers import SortedList

from muxd.api.events import Reason
from muxd.api.ledger import Entry, Witness, directory_of, hash_name, is_known
from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.budget import Ticket
from muxd.core.ledger import Ledger
from muxd.core.machine import Idle, Machine, Rules, State
from muxd.core.need import Need, Waiter, Want
from muxd.core.source import Source

_MOST_OWED = 10_000
_LONGEST_PAUSE = 300.0
_Owed = tuple[int, str, bytes]  # A revision, a namespace and a name's hash.


class Comparing(State):
    revisions: list[int]


class Witnessing(State):
    own: bool  # Otherwise it has no object, and another shows that the prefix is the cluster's.


class Account(Machine):
    def __init__(
        self,
        source: Source,
        waiters: Collection[Waiter],
        ledger: Ledger,
        rules: Rules,
        start_over: Callable[[Reason, str], None],
    ) -> None:
        super().__init__(Idle(), rules)
        self.ticket = Ticket(ledger)
        self.source, self.waiters, self.ledger = source, waiters, ledger
        self.was_open = False
        self._start_over = start_over
        self.error = ""
        self._pause = self._not_before = 0.0
        self._of = 0, 0  # The connection and the epoch that all below is about.
        self._place: tuple[str, str] | None = None  # Set while it is open.
        self._directory = directory_of(source.resource)
        self._witnessed = self._lacked_witness = False
        self._since = self._checked = self._vouched = 0
        self._unknown = 0  # The last revision of a key that may or may not be its own.
        self._owed = SortedList[_Owed]()
        self._paid: set[_Owed] = set()  # Of a shared revision that is not complete.
        ledger.accounts[self] = None

    @property
    def is_open(self) -> bool:
        current = self._of == (self.ledger.connection, self.source.epoch)
        return current and self._place is not None and self.source.serving

    @property
    def is_usable(self) -> bool:
        return self.is_open and self.ledger.is_usable

    @property
    def is_exact(self) -> bool:
        """Whether all that it owes will come. A key does not show labels."""
        return not self.source.scope.labels and self._unknown <= self.source.progress.sure

    @property
    def trouble(self) -> str:
        trouble = self.ledger.trouble or self.error
        return trouble and f"the ledger cannot be used: {trouble}"

    def covers(self, need: Need, now: float) -> bool:
        """Whether to leave a need to the ledger and the source's own watch."""
        if not self.is_usable:  # The first checks take a moment, and are worth waiting for.
            return self.ledger.is_usable and self._is_eligible and not self._pause
        progress = self.source.progress
        exactly = need.want in (Want.SURE, Want.CERTAIN) or not self._rules.lists
        base = progress.sure if exactly else progress.frontier
        if base < self._since or (not self.is_exact and self.owes(base, need.revision)):
            return False
        self.ledger.expect(need.revision, now)
        return True

    @property
    def is_out_of_reach(self) -> bool:
        """Whether the whole source must first be proved some other way, as after a compaction."""
        return self.is_usable and self.source.progress.frontier < self._since

    def overrules(self, listed: int) -> bool:
        """Whether a fresh list at a revision could add nothing to it but a blind spot."""
        if not (self.is_open and self.is_exact):
            return False
        in_charge = self.is_usable and not self.is_out_of_reach
        return in_charge or self.owes(self.source.progress.sure, listed)

    def is_about_to_meet(self, need: Need, now: float) -> bool:
        known = need.want is Want.FRONTIER and need.revision <= self.source.known
        return known and self.is_usable and not self._owed and self.covers(need, now)

    def owes(self, after: int, through: int) -> bool:
        return self._next_owed(after) <= through

    def vouch(self, through: int, now: float) -> Counter[str] | None:
        """By namespace, how many changes the source lacks up to a revision, if it can tell."""
        self.settle(now)
        if not self.is_usable or self.source.progress.sure < self._since:
            return None
        if self.ledger.through < through:
            self.ledger.expect(through, now)
            return None
        return Counter(namespace for revision, namespace, _ in self._owed if revision <= through)

    def owe(self, entry: Entry) -> bool:
        """Take an entry that may be its own, and say whether it is."""
        revision, directory, namespace, name = entry
        source = self.source
        if revision <= self._checked or source.scope.namespace not in ("", namespace):
            return False
        # With no witness, only a key that is known to be another resource's is not its own.
        if directory != self._directory:
            if self._witnessed or is_known(directory):
                return False
            self._unknown = revision
        self._owed.add((revision, namespace, name))
        source.observer.advanced()  # Whoever waits is now waiting for its watch.
        if len(self._owed) > _MOST_OWED:
            self._since = self._checked = max(self._checked, self._owed.pop(0)[0])
        return True

    def settle(self, now: float) -> None:
        """Check what the source has taken, and prove it as far as that allows."""
        source, progress = self.source, self.source.progress
        if not self.is_open:
            if self._lacked_witness and (source.cache.store or self.ledger.has_witness):
                self._lacked_witness, self._not_before = False, 0
                self.wake()
            if self._place or (self._is_eligible and not self._pause):
                self.wake()
            return
        if (self._owed or source.log.newest > self._checked) and not self._reconcile():
            return
        if progress.carry(self._past):
            self._vouched = progress.frontier
            source.health.proofs["ledger"] += 1
            source.observer.advanced()

    def take_read(self, answer: int | UpstreamError, through: int, head: int, now: float) -> int:
        """Of etcd's revision, given the ledger's and the source's before it. Zero if of no use."""
        if isinstance(answer, UpstreamError):
            self.ledger.read_failed(answer, now)
        elif self.is_usable and answer >= max(through, head):
            self.source.reached(answer)
            return answer
        return 0

    def void(self, why: str) -> None:
        """Its proofs were not to be trusted. A stream that has passed them has borne them out."""
        if self._of[1] == self.source.epoch and self._vouched > self.source.progress.stream:
            self._start_over(Reason.DIVERGED, f"it relied on the ledger, and {why}")

    def close(self) -> None:
        self._shut()
        del self.ledger.accounts[self]

    @property
    def _is_eligible(self) -> bool:
        source = self.source
        empty = not source.cache.store
        in_etcd = source.semantics.exclusive if empty else source.semantics.audited
        return in_etcd and source.serving and not source.unchecked

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        source, ledger = self.source, self.ledger
        if self._of != (ledger.connection, source.epoch):
            return self._begin_again()
        match state, answer:
            case Idle(), None:
                return self._idle(state, now)
            case Comparing(revisions=[before, between]), int() as after:
                if not before <= between <= after:
                    why = f"it is at revision {after} and the API server at {between}"
                    return self._refuse(f"this is not the etcd that holds the resource: {why}", now)
                if source.cache.store:
                    return self._witness()
                if not ledger.has_witness:
                    return Witnessing(False, request=ask.Holds(None))
                return self._open(now, witnessed=False)
            case Comparing(revisions=read), int() as revision:
                request = ask.LedgerRevision() if read else ask.Revision(source)
                return Comparing([*read, revision], request=request)
            case Witnessing(own=own), ask.Held(held):
                if held:
                    ledger.has_witness = True
                    return self._open(now, witnessed=own)
                where = self._directory if own else "namespaces"
                why = f"its objects are not in {where} under the prefix"
                return self._refuse(f"{why}: check --etcd-prefix and --etcd-servers", now)
            case Comparing(revisions=[_]), UpstreamError() as error:  # No fault of the ledger's.
                self._pause = self._backoff.delay(error.retry_after)
                self._not_before = now + self._pause
                source.observer.advanced()
                return Idle()
            case _, UpstreamError() as error:
                return self._refuse(str(error), now)
        return state

    def _begin_again(self) -> State:
        source, (connection, epoch) = self.source, self._of
        if epoch != source.epoch:
            if connection == self.ledger.connection and 0 < source.belied <= self._vouched:
                self.ledger.distrust(f"it lacks revision {source.belied} of {source.name}")
            self._vouched = source.belied = 0
        self._shut()
        self._of, self._witnessed = (self.ledger.connection, source.epoch), False
        self._pause = self._not_before = 0
        return Idle()

    def _idle(self, state: State, now: float) -> State:
        state.until = self._not_before if now < self._not_before else math.inf
        if now < self._not_before or not (self.ledger.is_usable and self._is_eligible):
            return state
        if not self._place:
            return Comparing([], request=ask.LedgerRevision())
        return self._witness() if self.source.cache.store and not self._witnessed else state

    def _witness(self) -> State:
        source = self.source
        record = next(source.cache.store.between("", None))
        at = max(source.progress.stream, record.revision)
        witness = Witness(self._directory, record.key, record.uid, record.revision, at)
        return Witnessing(True, request=ask.Holds(witness))

    def _open(self, now: float, *, witnessed: bool) -> State:
        source, ledger = self.source, self.ledger
        self._shut()
        self._witnessed, self.was_open, self.error, self._pause = witnessed, True, "", 0
        self._backoff.reset()
        self._place = (self._directory, source.scope.namespace) if witnessed else ("", "")
        ledger.route(self._place, self)
        self._since = self._checked = max(ledger.start, source.progress.stream)
        for entry in ledger.entries_after(self._checked):
            self.owe(entry)
        for other in ledger.accounts:  # They are in one etcd, which spares comparing them.
            if other.is_open and other.source.domain is not source.domain:
                other.source.domain.absorb(source.domain)
                other.source.observer.advanced()
        self.settle(now)
        source.observer.advanced()
        return Idle()

    def _shut(self) -> None:
        if self._place:
            self.ledger.unroute(self._place, self)
        self._place, self._unknown = None, 0
        self._owed.clear()
        self._paid.clear()

    def _refuse(self, why: str, now: float) -> State:
        self._shut()
        self._lacked_witness = not (self.source.cache.store or self.ledger.has_witness)
        if not self.error:
            self.source.observer.warn(f"the ledger cannot be used: {why}; other proofs take over")
        self.error, self._pause = why, min(self._pause * 4 or 1, _LONGEST_PAUSE)
        self._not_before = now + self._pause
        self.source.observer.advanced()
        return Idle()

    def _reconcile(self) -> bool:
        source, ledger, owed = self.source, self.ledger, self._owed
        for gap in source.gaps.ahead_of(self._checked):  # Its changes will never be sent.
            self._since = self._checked = gap.through
        for change in source.log.after(self._checked):
            if change.revision > ledger.through:
                break
            record = change.record
            key = change.revision, record.namespace, hash_name(record.name, ledger.secret)
            if key in owed:
                owed.remove(key)
                self._paid.add(key)
            elif key not in self._paid:
                ledger.distrust(f"it lacks revision {change.revision} of {source.name}")
                return False
        self._checked = max(self._checked, min(source.progress.stream, ledger.through))
        self._paid = {key for key in self._paid if key[0] > self._checked}
        while owed and owed[0][0] <= self._checked:
            revision = owed.pop(0)[0]
            certain = self._witnessed and not source.scope.labels
            if certain and revision > max(source.log.start, self._since):
                self._start_over(Reason.DIVERGED, f"its watch left out revision {revision}")
                return False
        if not self._witnessed and source.cache.store:
            self.wake()
        return True

    def _next_owed(self, after: int) -> float:
        if self._owed and (first := next(self._owed.irange((after + 1, "", b"")), None)):
            return first[0]
        return math.inf

    def _past(self, revision: int) -> int:
        if revision < self._since:
            return revision
        return max(revision, int(min(self._next_owed(revision) - 1, self.ledger.through)))
