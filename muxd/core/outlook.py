"""For operators: how a source is proved, what that costs, and what would do better."""

import math
from typing import NamedTuple

from muxd.core.solicit import BOOKMARK_SECONDS

_LEDGER_SECONDS = 0.025
_MARKER_SECONDS = 0.14
# A longer hold is worth the trouble of a marker.
_NOTICEABLE_SECONDS = 0.25


class Means(NamedTuple):
    """What is known of one source."""

    lists: bool  # Whether they may be proofs.
    list_interval: float  # The pace of lists of the whole source: see Costs.interval.
    list_seconds: float = 0  # How long one takes.
    bookmarks: bool | None = None  # Whether solicited ones come. None where that is not known yet.
    ledger: bool = False  # Whether each works.
    marker: bool = False
    by_label: bool = False  # It is narrowed by labels, which the ledger cannot see.
    trouble: str = ""  # Of a ledger or a marker that is configured.
    round_seconds: float = 0  # How long the budget takes to give each source a turn.


class Outlook(NamedTuple):
    proof: str  # "ledger", "marker", "list", "bookmark" or "none".
    hold_seconds: float | None  # About the longest that others' events wait while it is quiet.
    advice: str  # The one change that would help most, if any would.


def outlook(means: Means) -> Outlook:
    if means.ledger:
        return Outlook("ledger", _LEDGER_SECONDS, "")
    if means.marker:
        proof, hold = "marker", _MARKER_SECONDS
    elif means.bookmarks is not False and not (means.lists and is_cheap(means.list_interval)):
        proof, hold = "bookmark", 1 + BOOKMARK_SECONDS
    elif means.lists:
        proof, hold = "list", means.list_interval + means.list_seconds
    else:
        proof, hold = "none", math.inf
    longest = None if proof == "none" else round(max(hold, means.round_seconds), 3)
    return Outlook(proof, longest, _advice(means, hold))


def _advice(means: Means, hold: float) -> str:
    if means.trouble:
        return f"mend this: {means.trouble}"
    if means.round_seconds > hold:
        ledger = "" if means.by_label else "use the ledger or "
        return f"{ledger}raise proofRate, since many sources take turns"
    if means.by_label:
        return "" if means.marker else "give it a marker"
    if hold > _NOTICEABLE_SECONDS:
        return "give it a marker, or use the ledger"
    return "use the ledger, where etcd can be reached"


def is_cheap(list_interval: float) -> bool:
    """Whether lists at this pace release events sooner than bookmarks would."""
    return list_interval <= BOOKMARK_SECONDS
