"""The merge: several logs read in revision order, once for everyone who is at the same place."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from muxd.api.events import EventType
from muxd.core.batch import BATCH_BYTES, EVENT_BYTES, Batch, Event, ObjectEvent
from muxd.core.cursor import Place, Places, Tokens, digest
from muxd.core.lane import Lane
from muxd.core.log import Change
from muxd.core.source import Source

# For each lane, the revision through which a reader may take it to be complete. None: leave it.
Frontiers = tuple[int | None, ...]
Epochs = tuple[tuple[Source, int], ...]


class Step(NamedTuple):
    batch: Batch | None
    places: Places
    held: int  # The revision of the first event that cannot be released yet, or zero.


class _Taken(NamedTuple):
    step: Step
    frontiers: Frontiers
    epochs: Epochs


class Feed:
    """The lanes of one subscription, and the merges that they form."""

    def __init__(self, lanes: Sequence[Lane], *, ordered: bool, cluster: str = "") -> None:
        self.lanes = sorted(lanes, key=_key_order)
        self.ordered = ordered
        # Per-source order is revision order with each lane in a merge of its own.
        count = len(self.lanes)
        self.merges = [range(count)] if ordered else [range(i, i + 1) for i in range(count)]
        subscription = digest(ordered, [lane.filter.spelling for lane in self.lanes])
        self.tokens = Tokens(subscription, b"", count)
        self.rebind(cluster)
        self.memory = 1  # How many steps to keep, for other readers who come to the same places.
        self._epochs: Epochs = ()
        self._taken: dict[Places, _Taken] = {}

    def rebind(self, cluster: str) -> None:
        """From now on, its cursors name this cluster."""
        self.tokens = replace(self.tokens, cluster=digest(cluster) if cluster else b"")

    def lanes_of(self, merge: range) -> list[Lane]:
        return self.lanes[merge.start : merge.stop]

    @property
    def epochs(self) -> Epochs:
        epochs = tuple([(lane.source, lane.source.epoch) for lane in self.lanes])
        if epochs != self._epochs:  # Otherwise all readers keep the same tuple.
            self._epochs = epochs
        return self._epochs

    def changed(self) -> None:
        """Whoever attaches the lanes calls this after one notifies, and then wakes every reader.

        There is no hurry. Until then a step may stop short of the newest events, but skips none.
        """
        self._taken.clear()

    def step(self, places: Places, frontiers: Frontiers) -> Step:
        """The next events after some places, and the places after those."""
        taken, epochs = self._taken.pop(places, None), self.epochs
        if taken is None or taken.frontiers != frontiers or taken.epochs != epochs:
            taken = _Taken(self._merge(places, frontiers), frontiers, epochs)
        self._taken[places] = taken
        while len(self._taken) > self.memory:
            del self._taken[next(iter(self._taken))]
        return taken.step

    def repeat(self, places: Places, epochs: Epochs) -> Step | None:
        """A step that was taken from these places, if it leaves nothing to wait for or to check."""
        if (taken := self._taken.get(places)) is None:
            return None
        step, frontiers, then = taken
        if step.held or then != epochs or None in frontiers:
            return None
        for source, epoch in epochs:
            if source.epoch != epoch or not source.serving:
                return None
        return step

    def _merge(self, places: Places, frontiers: Frontiers) -> Step:
        known = {i: frontier for i, frontier in enumerate(frontiers) if frontier is not None}
        watermark = min(known.values(), default=0)
        events: list[Event] = []
        size = held = 0
        logs = [self._matches(i, places[i]) for i in known]
        for revision, i, kind, change in heapq.merge(*logs, key=itemgetter(0)):
            # An event proves its own source through n - 1, so only the others can hold it.
            if self.ordered and watermark < revision - 1:
                held = revision
                break
            if size >= BATCH_BYTES:
                return Step(Batch(events), places, 0)
            places = self._after(places, i, change)
            events.append(ObjectEvent(kind, self.lanes[i], change.record, change, places))
            size += EVENT_BYTES + change.size

        # Nothing else up to the frontiers matches, so the places may move there.
        moved = list(places)
        for i, frontier in known.items():
            moved[i] = _at_least(places[i], watermark if self.ordered else frontier)
        return Step(Batch(events, last=True) if events else None, tuple(moved), held)

    def _matches(self, i: int, place: Place) -> Iterator[tuple[int, int, EventType, Change]]:
        lane = self.lanes[i]
        for change in lane.changes(place):
            if kind := lane.transition(change):
                yield change.revision, i, kind, change

    def _after(self, places: Places, i: int, change: Change) -> Places:
        source, revision = self.lanes[i].source, change.revision
        own = Place(revision, change.record.key if source.shared else "")
        if len(places) == 1:
            return (own,)
        moved = list(places)
        if self.ordered:
            for j, lane in enumerate(self.lanes):
                other = lane.source
                unique = source.exclusive and other.exclusive
                if source.shared and other.storage == source.storage:
                    unique = False
                moved[j] = _at_least(places[j], revision if unique else revision - 1)
        moved[i] = own
        return tuple(moved)


def _key_order(lane: Lane) -> tuple[str, ...]:
    """Lists go lane by lane, so lanes sort as their keys do. Cursors depend on this order too."""
    resource, namespace, *selectors = lane.filter.spelling
    return resource, f"{namespace}/", *selectors


def _at_least(place: Place, revision: int) -> Place:
    return Place(revision) if revision > place.complete else place
