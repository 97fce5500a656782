"""Whether a replica with a store used it. One that listed anyway might break no promise."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tests.robustness.evidence import STORED, Evidence, Load, Opened, Start, Violation

# A starting API server may not know a custom resource yet, and muxd then lets go of its objects.
_UNSETTLING = {"kill-apiserver", "gap"}


class Restart(NamedTuple):
    start: Start
    resource: str
    first: Load | Opened | None  # Of what that process did. None if it has got to neither.


def restarts(evidence: Evidence) -> Iterator[Restart]:
    """One for each stored source, and each start but the first."""
    starts = sorted(
        (s for s in evidence.starts if (s.replica, s.process) == (STORED, "muxd")),
        key=lambda start: start.time,
    )
    for start in starts[1:]:
        end = min((s.time for s in starts if s.time > start.time), default=math.inf)
        for resource in evidence.stored:
            wire: list[Load | Opened] = [*evidence.loads, *evidence.opened]
            own = (w for w in wire if (w.replica, w.resource) == (STORED, resource))
            during = (w for w in own if start.time <= w.time < end)
            yield Restart(start, resource, min(during, key=lambda w: w.time, default=None))


def needless_lists(evidence: Evidence) -> Iterator[Violation]:
    for _, resource, first in restarts(evidence):
        if isinstance(first, Load) and not evidence.round_at(first.time).kinds & _UNSETTLING:
            yield Violation("stored", f"{STORED} listed {resource} after a restart", first.time)
