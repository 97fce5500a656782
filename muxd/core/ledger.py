"""The etcd ledger: which key took each revision, read once for all of a cluster's sources.

Each connection begins afresh, so that two histories, or two etcds, are never mixed.

    Resting --> Reading --> Watching --(any failure)--> Resting
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING

from muxd.api.ledger import Entries, Entry
from muxd.api.upstream import UpstreamError
from muxd.core import ask
from muxd.core.ask import Answer
from muxd.core.machine import Machine, Rules, State
from muxd.core.source import Observer

if TYPE_CHECKING:
    from muxd.core.account import Account

# It begins this far back, for the sources that are being listed meanwhile.
_LEAD = 1000
# Entries are kept only for accounts that are yet to open.
_KEPT_SECONDS, _KEPT_ENTRIES = 120.0, 50_000
# If it has not reached a revision that exists after the first, other proofs take over. After the
# second, it connects again.
_STALL_SECONDS, _DEAD_SECONDS = 0.5, 5.0
# Sources that nobody waits for are brought up to date this often, for their bookmarks.
_SWEEP_SECONDS = 1.0


class Resting(State): ...


class Reading(State): ...


class Watching(State): ...


class Ledger(Machine):
    def __init__(self, rules: Rules, observer: Observer) -> None:
        super().__init__(Resting(until=0), rules)
        self.secret = int(rules.chance() * 2**53).to_bytes(8)
        self.accounts: dict[Account, None] = {}
        self.connection = 0  # Its number, or zero while there is none.
        self.start = self.through = 0  # It has every entry with start < revision <= through.
        self.has_witness = False  # An object has been found under the prefix.
        self.trouble = ""
        self._observer = observer
        self._connections = self._kept = 0
        self._batches: deque[tuple[float, Entries]] = deque()
        self._by_place: dict[tuple[str, str], dict[Account, None]] = {}
        self._awaited = 0, math.inf  # A revision, and since when.
        self._expected = 0  # The highest, which is awaited next.
        self._swept = 0.0
        self._distrusted = False

    @property
    def is_usable(self) -> bool:
        return bool(self.connection) and not self.trouble

    @property
    def common_trouble(self) -> str:
        """Why the first source's account is refused, if none is open."""
        if any(account.is_open for account in self.accounts):
            return ""
        return next((account.error for account in self.accounts if account.error), "")

    def entries_after(self, revision: int) -> Iterator[Entry]:
        for _, batch in reversed(self._batches):
            if batch.through <= revision:
                return
            yield from (entry for entry in batch.entries if entry.revision > revision)

    def route(self, place: tuple[str, str], account: "Account") -> None:
        """Give it the entries of a directory and namespace. With neither, it gets all."""
        self._by_place.setdefault(place, {})[account] = None

    def unroute(self, place: tuple[str, str], account: "Account") -> None:
        del self._by_place[place][account]
        if not self._by_place[place]:
            del self._by_place[place]

    def expect(self, revision: int, now: float) -> None:
        """Someone is waiting for a revision that the cluster has reached."""
        self._expected = max(self._expected, revision)
        if revision > self.through and not self._awaited[0]:
            self._awaited = revision, now
            self.wake()

    def read_failed(self, error: UpstreamError, now: float) -> None:
        if self.connection:
            self._enter(self._failed(error, now))

    def distrust(self, why: str) -> None:
        """It does not describe this cluster. What it has proved, and no stream since, is void."""
        for account in list(self.accounts):
            account.void(why)
        self._distrusted = True
        self._disconnect(f"it is not trusted, because {why}")
        self._enter(Resting())

    def start_over(self) -> None:
        """The cluster's history may be another, which would also explain a mismatch."""
        if self.connection or self._distrusted:
            self._distrusted = False
            self._disconnect("")
            self._enter(Resting(until=0))

    def _next(self, state: State, answer: Answer | None, now: float) -> State:
        match state, answer:
            case _, UpstreamError() as error:
                return self._failed(error, now)
            case Resting(), None if now >= state.until:
                return Reading(request=ask.LedgerRevision())
            case Reading(), int() as current:
                sources = (account.source for account in self.accounts if account.was_open)
                proved = (source.progress.sure for source in sources if source.serving)
                after = max(1, min([current - _LEAD, *proved]))
                self._awaited = current, now
                return Watching(request=ask.WatchLedger(after, self.secret))
            case Watching(), Entries() as batch:
                if self.connection and batch.after != self.through:
                    return self._failed(UpstreamError("it skipped revisions"), now)
                self._take(batch, now)
                return self.state  # A mismatch may have changed it.
            case Watching(), ask.Done():
                return self._failed(UpstreamError("its watch ended"), now)
            case Watching(), None:
                return self._supervise(state, now)
        return state

    def _take(self, batch: Entries, now: float) -> None:
        if not self.connection:
            self._connections += 1
            self.connection, self.start = self._connections, batch.after
            self._wake_accounts()
        self.through = batch.through
        self._keep(batch, now)
        concerned = False
        for entry in batch.entries:
            for place in {(entry.directory, entry.namespace), (entry.directory, ""), ("", "")}:
                for account in self._by_place.get(place, ()):
                    concerned |= account.owe(entry)
        if self._awaited[0]:
            revision, since = self._awaited
            # One that is catching up is late, but not dead.
            self._awaited = (revision, max(since, now - _STALL_SECONDS))
            if self.through >= revision:
                self._awaited = 0, math.inf
                self._backoff.reset()
                self._tell("")
                self.expect(self._expected, now)
        if everyone := concerned or now >= self._swept + _SWEEP_SECONDS:
            self._swept = now
        for account in list(self.accounts):
            if everyone or account.waiters:
                account.settle(now)

    def _keep(self, batch: Entries, now: float) -> None:
        self._batches.append((now, batch))
        self._kept += len(batch.entries) + 1
        while self._batches and (
            self._kept > _KEPT_ENTRIES or self._batches[0][0] < now - _KEPT_SECONDS
        ):
            _, oldest = self._batches.popleft()
            self.start, self._kept = oldest.through, self._kept - len(oldest.entries) - 1

    def _supervise(self, state: State, now: float) -> State:
        revision, since = self._awaited
        stalled = f"it is stalled before revision {revision}, which the cluster has reached"
        if now >= since + _DEAD_SECONDS:
            return self._failed(UpstreamError(stalled), now)
        if now >= since + _STALL_SECONDS:
            self._tell(self.trouble or stalled)
        state.until = since + (_DEAD_SECONDS if self.trouble else _STALL_SECONDS)
        return state

    def _failed(self, error: UpstreamError, now: float) -> State:
        self._disconnect(str(error))
        return Resting(until=now + self._backoff.delay(error.retry_after))

    def _disconnect(self, trouble: str) -> None:
        self._batches.clear()
        self.connection = self._kept = self._expected = 0
        self.has_witness, self._awaited = False, (0, math.inf)
        self._tell(trouble)
        self._wake_accounts()

    def _tell(self, trouble: str) -> None:
        if trouble != self.trouble:
            if trouble:
                self._observer.warn(f"{trouble}; other proofs take over")
            elif self.connection:
                self._observer.note("recovered")
            self.trouble = trouble
            self._wake_accounts()

    def _wake_accounts(self) -> None:
        for account in self.accounts:
            account.wake()
            account.source.observer.advanced()
