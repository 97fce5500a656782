"""Waits for snapshots. A source that cannot be proved far enough for one may relist, once."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tests.robustness.evidence import VIEW_INPUTS, Delivery, Evidence, Load

# muxd tries for 10 s, but a client that was stopped learns late that it is waiting.
_PATIENCE = 5
# muxd asks for no bookmark for 10 s after one fails to come. Faults can delay what follows.
_DISCOURAGED = 20


class _Wait(NamedTuple):
    history: int | None  # None is the view's build.
    began: float
    ended: float
    # The client left a connection, on which muxd may have reset it without its reading that far.
    unseen: bool = False


class Waits:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._spent: set[tuple[str, str, int | None, float]] = set()

    def renew(self, replica: str) -> None:
        """One source's fresh state raises the revision that the others must be proved through."""
        self._spent = {key for key in self._spent if key[0] != replica}

    def spend(self, load: Load, last: Load, builds_due: Iterable[float]) -> float | None:
        """Use up a wait that justifies a relist, and say when that began."""
        waits = sorted(self._of_clients(load), key=lambda wait: wait.ended)
        if load.resource in VIEW_INPUTS:
            waits += [_Wait(None, began, math.inf) for began in builds_due]
        since = max(last.time, self._evidence.round_at(load.time).began)
        hopeless = self._is_hopeless(load)
        for wait in waits:
            key = load.replica, load.resource, wait.history, wait.began
            if key in self._spent or wait.ended <= since or wait.began > load.time:
                continue
            if wait.unseen:
                enough = hopeless and wait.began <= last.time == since
            else:
                enough = hopeless or min(wait.ended, load.time) - wait.began >= _PATIENCE
            if enough:
                self._spent.add(key)
                return max(wait.began, since)
        return None

    def _is_hopeless(self, load: Load) -> bool:
        """With neither lists nor bookmarks to try, there is nothing to wait for."""
        silent = load.resource == "events" or any(
            (silence.replica, silence.resource) == (load.replica, load.resource)
            and 0 <= load.time - silence.time <= _DISCOURAGED
            for silence in self._evidence.silences
        )
        return silent and self._evidence.mode != "all"

    def _of_clients(self, load: Load) -> Iterator[_Wait]:
        for number, history in enumerate(self._evidence.histories):
            wanted = history.subscription
            ours = load.replica in wanted.replicas and load.resource in wanted.resources
            if ours and not wanted.client.startswith("http"):  # A list never calls for a relist.
                deliveries = history.of_sequence(wanted.sequence_of(load.resource)).values()
                yield from _waits(number, deliveries, self._evidence.rounds[0].began)


def _waits(history: int, deliveries: Iterable[Delivery], start: float) -> Iterator[_Wait]:
    began: float | None = start
    connected = previous = start
    for delivery in deliveries:
        kind, now = delivery.type, delivery.time
        if began is not None and kind in ("RESUME", "SYNCED"):
            yield _Wait(history, began, now)
            began = now if kind == "RESUME" else None
        elif kind == "RESUME":
            yield _Wait(history, connected, now, unseen=True)
        elif began is None and kind == "RESET":
            began = previous  # The same source may have been holding its events since then.
        connected, previous = now if kind == "RESUME" else connected, now
    if began is not None:
        yield _Wait(history, began, math.inf)
