"""For operators: how a source is proved, what that costs, and what would do better."""

from typing import NamedTuple

from muxd.core.solicit import BOOKMARK_SECONDS

_LEDGER_SECONDS = 0.025
_MARKER_SECONDS = 0.125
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
        advice = means.trouble and f"mend this: {means.trouble}"
        return Outlook("none", None, advice or "give it a marker, or use the ledger")

    if means.trouble:
        advice = f"mend this: {means.trouble}"
    elif means.round_seconds > hold:
        advice = "use the ledger or raise proofRate, since many sources take turns"
    elif proof != "marker" and hold > _NOTICEABLE_SECONDS:
        advice = "give it a marker, or use the ledger"
    else:
        advice = "use the ledger, where etcd can be reached"
    return Outlook(proof, round(max(hold, means.round_seconds), 3), advice)


def is_cheap(list_interval: float) -> bool:
    """Whether lists at this pace release events sooner than bookmarks would."""
    return list_interval <= BOOKMARK_SECONDS
