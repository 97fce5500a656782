"""Whether enough changes have reached a replica to push a place out of its history."""

from collections import Counter, defaultdict

from tests.robustness.evidence import HISTORY_BYTES, ORDINALS, VIEW, VIEW_INPUTS, Arrival, Evidence

# Five logs share the budget, and a change may be kept eight times over: with its previous state,
# and in each encoding. A round's ordinary writes to one resource come to less than this.
ENOUGH_BYTES = HISTORY_BYTES // 5 // 8
_OUTPUT_BYTES = 512  # Of one of the view's objects, roughly.


class Overflows:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._outputs = Counter(
            c.revision // ORDINALS for c in evidence.truth if c.resource == VIEW
        )
        self._arrivals: dict[tuple[str, str], list[Arrival]] = defaultdict(list)
        for arrival in evidence.arrivals:
            self._arrivals[arrival.replica, arrival.resource].append(arrival)
            if arrival.resource in VIEW_INPUTS:
                self._arrivals[arrival.replica, VIEW].append(arrival)

    def began(self, replica: str, resource: str, after: int, time: float) -> float | None:
        """When the changes above a revision began to come, if a round has brought too many."""
        view, round = resource == VIEW, self._evidence.round_at(time)
        arrivals = [
            arrival
            for arrival in self._arrivals[replica, resource]
            if round.began < arrival.time <= time
            if arrival.revision > (after // ORDINALS if view else after)
        ]
        sizes = {arrival.revision: arrival.size for arrival in arrivals}  # Replays count once.
        outputs = sum(self._outputs[revision] for revision in sizes) if view else 0
        enough = sum(sizes.values()) + outputs * _OUTPUT_BYTES >= ENOUGH_BYTES
        return arrivals[0].time if enough else None
