"""The objects that a list proof may have overlooked."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from tests.robustness.evidence import Change, Evidence, Listing, Subscription


class Overlooked(NamedTuple):
    listing: Listing  # The first of its scope that could not see it.
    life: tuple[Change, ...]  # From its creation to its deletion.

    @property
    def uid(self) -> str:
        return self.life[0].uid

    @property
    def deleted(self) -> int:
        return self.life[-1].revision

    def may_be_hidden_from(self, subscription: Subscription) -> bool:
        """A list proves only the lanes inside its scope."""
        listing = self.listing
        inside = listing.namespace in ("", subscription.namespace) and not listing.name
        return inside and subscription.merges and listing.replica in subscription.replicas

    def first_selected(self, subscription: Subscription) -> int | None:
        selected = (c for c in self.life if c.after and subscription.selects(c.key, c.after))
        return next((change.revision for change in selected), None)


def overlooked(evidence: Evidence) -> list[Overlooked]:
    """Those whose whole life lay between a replica's watch and a list that matched its state."""
    if evidence.mode != "all":
        return []
    changes = defaultdict(list)
    for change in evidence.truth:
        changes[change.resource].append(change)
    found: dict[tuple[str, ...], Overlooked] = {}
    for listing in evidence.listings:
        for life in _hidden_from(listing, changes[listing.resource]):
            found.setdefault((listing.replica, listing.namespace, listing.name, life.uid), life)
    return list(found.values())


def _hidden_from(listing: Listing, changes: Sequence[Change]) -> Iterator[Overlooked]:
    """Walk back from the list, for as long as undoing changes can lead to the same state."""
    first, end = (
        bisect_right(changes, revision, key=attrgetter("revision"))
        for revision in (listing.stream, listing.revision)
    )
    dead: dict[str, list[Change]] = {}  # By UID, the last change first.
    lives: list[Overlooked] = []
    for change in reversed([c for c in changes[first:end] if listing.covers(c.key)]):
        if change.after and change.uid not in dead:
            return  # The list shows this change, so it matches no state from before it.
        dead.setdefault(change.uid, []).append(change)
        if change.before is None:
            lives.append(Overlooked(listing, tuple(reversed(dead.pop(change.uid)))))
            if not dead:
                yield from lives
                lives.clear()
