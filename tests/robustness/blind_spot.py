"""The objects that a list proof may have overlooked. Nothing else is ever excused."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tests.robustness.evidence import Change, Evidence, Listing


class Overlooked(NamedTuple):
    listing: Listing  # The first that could not see it.
    uid: str
    namespace: str
    created: int
    deleted: int


def overlooked(evidence: Evidence) -> list[Overlooked]:
    """Those whose whole life lay between a replica's watch and a list that matched its state."""
    if evidence.proofs != "all":
        return []
    changes = defaultdict(list)
    for change in evidence.truth:
        changes[change.resource].append(change)
    found: dict[tuple[str, str], Overlooked] = {}
    for listing in evidence.listings:
        for life in _hidden_from(listing, changes[listing.resource]):
            found.setdefault((listing.replica, life.uid), life)
    return list(found.values())


def _hidden_from(listing: Listing, changes: Sequence[Change]) -> Iterator[Overlooked]:
    """Walk back from the list, for as long as undoing changes can lead to the same state."""
    first, end = (
        bisect_right(changes, revision, key=attrgetter("revision"))
        for revision in (listing.stream, listing.revision)
    )
    deleted: dict[str, int] = {}
    lives: list[Overlooked] = []
    for change in reversed(changes[first:end]):
        if change.after is None:
            deleted[change.uid] = change.revision
        elif change.uid not in deleted:
            return  # The list shows this change, so it matches no state from before it.
        elif change.before is None:
            namespace, died = change.key.partition("/")[0], deleted.pop(change.uid)
            lives.append(Overlooked(listing, change.uid, namespace, change.revision, died))
            if not deleted:
                yield from lives
                lives.clear()
