"""Stretches that a replica's watch was refused, and that it listed the far end of instead."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter

from tests.robustness.evidence import Change, Evidence, Gone, Load, Opened, Subscription


@dataclass(frozen=True)
class Gap:
    refusal: Gone  # The last, which named where the server's history begins.
    load: Load  # At exactly there.
    crossed: bool  # The replica watched on from it.
    changes: tuple[Change, ...] = field(compare=False)  # All that no watch sent.

    def differences(self, revision: int) -> list[Change]:
        """For each object, from its state before the gap to another at a revision."""
        net: dict[str, Change] = {}
        for c in self.changes:
            if c.revision <= revision:
                before = net.get(c.key, c).before
                net[c.key] = Change(c.revision, c.resource, c.key, before, c.after)
        return [change for change in net.values() if change.before != change.after]

    def concerns(self, subscription: Subscription, *, ledger: bool) -> bool:
        """A ledger tells of changes that the differences do not show, but not of their labels."""
        differences = self.differences(self.load.revision)
        unseen = Counter(map(_namespace, self.changes)) - Counter(map(_namespace, differences))
        if ledger and any(subscription.namespace in ("", namespace) for namespace in unseen):
            return True
        return any(
            state and subscription.selects(change.key, state)
            for change in differences
            for state in (change.before, change.after)
        )

    def stays(self, subscription: Subscription) -> Iterator[list[Change]]:
        """The changes of each object that entered a selection in here, until it left it again."""
        inside: dict[str, list[Change]] = {}
        for change in self.changes:
            ends = change.before, change.after
            was, stays = (state and subscription.selects(change.key, state) for state in ends)
            if stays and not was:
                inside[change.key] = []
            if change.key in inside:
                inside[change.key].append(change)
                if not stays:
                    yield inside.pop(change.key)


def gaps(evidence: Evidence) -> list[Gap]:
    own = (gone for gone in evidence.gone if gone.own_watch)
    wire = sorted((*own, *evidence.opened, *evidence.loads), key=attrgetter("time"))
    found: dict[Gone, Gap] = {}
    last: dict[tuple[str, str], Gone | Opened | Load] = {}  # Apart from exact lists.
    for seen in wire:
        source = seen.replica, seen.resource
        before = last.get(source)
        named = isinstance(before, Gone) and before.revision < seen.revision == before.oldest
        if isinstance(seen, Load) and seen.exact:
            if isinstance(before, Gone) and named:
                found[before] = Gap(before, seen, False, _within(evidence, before))
            continue
        if isinstance(before, Gone) and before in found and isinstance(seen, Opened) and named:
            found[before] = replace(found[before], crossed=True)
        last[source] = seen
    return list(found.values())


def _within(evidence: Evidence, refusal: Gone) -> tuple[Change, ...]:
    return tuple(
        change
        for change in evidence.truth
        if change.resource == refusal.resource
        if refusal.revision < change.revision <= refusal.oldest
    )


def _namespace(change: Change) -> str:
    return change.key.partition("/")[0]
