"""A subscriber: a place in shared history, and the rules for starting, resuming and resetting.

Each merge of a feed is in one of three phases:

    pending --(watermark reaches the floor)--> snapshot --(SYNCED)--> following
       ^                                           |                      |
       +-------------------(RESET)-----------------+----------------------+

A reader has no queue. `read` works out what comes next, and when nothing does, `needs` says why.
Most readers, most of the time, are settled: they only repeat the step that the first of them took.
"""

from collections.abc import Iterator

from muxd.api.events import EventType, Reason
from muxd.core.batch import BATCH_BYTES, EVENT_BYTES, Batch, Event, Notice, ObjectEvent
from muxd.core.cursor import Place, Places
from muxd.core.feed import Epochs, Feed, Step
from muxd.core.lane import Lane
from muxd.core.need import Need, Want, frontier_needs, merge_needs, snapshot_needs, watermark
from muxd.core.source import Source

# A snapshot pauses, with an empty batch, after looking at this many objects.
_STRETCH = 8192
_NONE: frozenset[int] = frozenset()  # An empty set is large, and there may be many readers.


class Reader:
    def __init__(self, feed: Feed, places: Places, *, skip_snapshot: bool = False) -> None:
        self.feed = feed
        self.places = places
        self._skip_snapshot = frozenset(range(len(places))) if skip_snapshot else _NONE
        # By lane: the epoch that its place or snapshot belongs to, once it has one.
        self._epochs: list[int | None] = [None] * len(places)
        # By lane: where it resumed, while the source's state there is uncertain. The subscriber
        # may hold an object that this source's lists never saw, so it must not rely on them.
        self._doubts = {i: place for i, place in enumerate(places) if not place.pending}
        self._gaps = _NONE  # Lanes that it resumed before the log of, and waits for.
        self._snapshot: tuple[range, Iterator[Batch]] | None = None
        self._resets: list[Event] = []
        self._held = 0
        # By merge: the last revision that the subscriber was shown, and one it must be shown.
        self._shown = [self._highest(merge) for merge in feed.merges]
        self._owed: dict[range, int] = {}
        # Set while every merge is following, with no doubt, gap or bookmark to attend to.
        self._settled: Epochs | None = None

    @classmethod
    def resume(cls, feed: Feed, places: Places) -> "Reader":
        reader = cls(feed, places)
        for merge in feed.merges:
            if any(places[i].pending for i in merge):
                reader.reset(merge, Reason.SNAPSHOT, "the last snapshot was not finished")
        return reader

    def read(self, *, afresh: bool = False) -> Batch | None:
        """The next batch, or None until something changes. An empty one is only a pause.

        Read afresh before asking for bookmarks, to be as far on as the sources allow.
        """
        if self._settled and not afresh and (step := self.feed.repeat(self.places, self._settled)):
            return self._take(step)
        self._settled = None
        for merge in self.feed.merges:
            if fault := self._fault(merge):
                self.reset(merge, *fault)
        if self._resets:
            batch, self._resets = Batch(self._resets), []
            return batch
        return (
            self._snapshot_part()
            or self._owed_bookmarks()  # Also before the changes, which may never pause.
            or self._changes()
            or self._owed_bookmarks()
        )

    def bookmarks(self) -> Batch | None:
        """Bookmarks for whatever progress the subscriber has not been shown."""
        return self._bookmarks({merge: self._shown[merge.start] + 1 for merge in self.feed.merges})

    def owe_bookmark(self, source: Source, revision: int) -> None:
        """Send a bookmark at or past a revision, as soon as one is true."""
        self._settled = None
        for merge in self._merges_with(source):
            self._owed[merge] = max(revision, self._owed.get(merge, 0))

    @property
    def owes_bookmark(self) -> bool:
        return bool(self._owed)

    def forgive_bookmarks(self) -> None:
        self._owed.clear()

    def reset(self, merge: range, reason: Reason, message: str) -> None:
        foreign = reason in (Reason.AHEAD, Reason.CLUSTER, Reason.RESTORED)
        self._move(merge, Place(0 if foreign else self._highest(merge), pending=True))
        for i in merge:
            self._epochs[i] = None
            self._doubts.pop(i, None)
        self._gaps = self._gaps.difference(merge)
        if self._snapshot and self._snapshot[0] == merge:
            self._snapshot = None
        self._held, self._settled = 0, None
        self._resets.append(self._notice(EventType.RESET, merge, reason=reason, message=message))

    def not_reached(self, source: Source, current: int) -> None:
        """A fresh read shows the source's cluster at `current`. Waiting for more may never end."""
        for merge in self._merges_with(source):
            # Events may have overtaken the answer.
            reached = max(current, *(lane.source.head for lane in self.feed.lanes_of(merge)))
            if self._owed.get(merge, 0) > reached:
                del self._owed[merge]
            if (highest := self._highest(merge)) <= reached:
                continue
            if self.places[merge.start].pending:
                self._move(merge, Place(0, pending=True))
            else:
                self.reset(merge, Reason.AHEAD, f"the cluster is at {current}, before {highest}")

    def needs(self) -> list[Need]:
        """What the reader is waiting for, as of the last read."""
        if self._settled and not self._held:
            return []
        return [need for merge in self.feed.merges for need in self._needs(merge) if not need.met]

    def _needs(self, merge: range) -> Iterator[Need]:
        lanes = self.feed.lanes_of(merge)
        if self.places[merge.start].pending:
            if self._epochs[merge.start] is None:
                yield from snapshot_needs(lanes, self._highest(merge))
            return
        if obstacles := merge_needs(lanes):
            yield from obstacles
            return
        if gaps := self._gaps.intersection(merge):
            for i in gaps:
                yield Need(self.feed.lanes[i].source, Want.HISTORY, self.places[i].complete)
            return
        if self._held:
            # Asking for the newest, not the first, shows a source that only lags to be holding.
            newest = max(self._held, *(lane.newest for lane in lanes))
            yield from frontier_needs(lanes, Want.FRONTIER, newest - 1)
        if owed := self._owed.get(merge):
            # No bookmark can follow an event of a shared revision until that is complete.
            for need in frontier_needs(lanes, Want.FRONTIER, max(owed, self._highest(merge))):
                yield need._replace(blocking=False)
        for i in merge:
            if doubt := self._doubts.get(i):
                # Asked for before any event waits on it, since upstream soon forgets a revision.
                want = Want.CERTAIN if self._needs_lists(merge) else Want.EXISTS
                source = self.feed.lanes[i].source
                yield Need(source, want, doubt.revision, blocking=bool(self._held))

    def _fault(self, merge: range) -> tuple[Reason, str] | None:
        """Why a merge cannot continue without a gap, if it cannot."""
        for i in merge:
            lane, place = self.feed.lanes[i], self.places[i]
            source = lane.source
            if self._epochs[i] not in (None, source.epoch):
                return source.ending[0], f"{source.name}: {source.ending[1]}"
            if place.pending or not source.serving:
                continue
            self._epochs[i] = source.epoch
            reaches = lane.reaches(place)
            if not reaches and i in self._doubts and source.may_recover(place.complete):
                self._gaps |= {i}
                continue
            if i in self._gaps:
                self._gaps -= {i}
            if not reaches or (source.polled and place.revision > source.frontier):
                return Reason.EXPIRED, f"{source.name}: muxd's history does not reach that far back"
            if i in self._doubts and (fault := self._review_doubt(merge, i)):
                return fault
        return None

    def _review_doubt(self, merge: range, i: int) -> tuple[Reason, str] | None:
        source, (revision, key, _) = self.feed.lanes[i].source, self._doubts[i]
        if source.align(revision) != revision:
            return Reason.REBUILT, f"{source.name}: that revision is from another version of it"
        if source.log.find(revision, key) if key else source.is_certain(revision):
            del self._doubts[i]
        elif key and source.sure >= revision:
            return Reason.DIVERGED, f"{source.name}: the cursor's own event never arrived"
        elif revision <= source.compacted and self._needs_lists(merge):
            return Reason.EXPIRED, f"{source.name}: the cluster no longer has revision {revision}"
        return None

    def _needs_lists(self, merge: range) -> bool:
        """Whether the merge could wait for ever if it ignored list proofs."""
        sources = {lane.source for lane in self.feed.lanes_of(merge)}
        return merge in self._owed or len(sources) > 1 or sources.pop().derived

    def _snapshot_part(self) -> Batch | None:
        if self._snapshot and (batch := next(self._snapshot[1], None)):
            return batch
        self._snapshot = None
        for merge in self.feed.merges:
            if not self.places[merge.start].pending:
                continue
            lanes = self.feed.lanes_of(merge)
            if not snapshot_needs(lanes, self._highest(merge)):
                self._snapshot = (merge, self._take_snapshot(merge, watermark(lanes)))
                return next(self._snapshot[1])
        return None

    def _take_snapshot(self, merge: range, revision: int) -> Iterator[Batch]:
        for i in merge:
            self._epochs[i] = self.feed.lanes[i].source.epoch
        self._move(merge, Place(revision, pending=True))
        if skip := merge.start in self._skip_snapshot:
            self._skip_snapshot -= {merge.start}
        # References are taken at once, so that a slow subscriber can finish whatever the log does.
        lanes = [] if skip else self.feed.lanes_of(merge)
        contents = [(lane, list(lane.candidates(revision))) for lane in lanes]
        batch, size = Batch([], before=None if skip else self.places), 0
        for lane, records in contents:
            for count, record in enumerate(records, 1):
                if count % _STRETCH == 0:
                    yield Batch([])
                if not lane.admits(record):
                    continue
                if size >= BATCH_BYTES:
                    yield batch
                    batch, size = Batch([]), 0
                batch.events.append(ObjectEvent(EventType.ADDED, lane, record))
                size += EVENT_BYTES + len(record.body)
        self._move(merge, Place(revision))
        self._shown[merge.start] = revision
        last = EventType.BOOKMARK if skip else EventType.SYNCED
        batch.events.append(self._notice(last, merge, revision))
        yield batch

    def _changes(self) -> Batch | None:
        frontiers: list[int | None] = [None] * len(self.places)
        for merge in self.feed.merges:
            lanes = self.feed.lanes_of(merge)
            following = not self.places[merge.start].pending and self._gaps.isdisjoint(merge)
            if following and not merge_needs(lanes):
                for i, lane in zip(merge, lanes, strict=True):
                    frontiers[i] = lane.source.sure if i in self._doubts else lane.source.frontier
        if not (None in frontiers or self._doubts or self._owed):
            self._settled = self.feed.epochs
            self._doubts.clear()  # An emptied dictionary keeps its table.
        return self._take(self.feed.step(self.places, tuple(frontiers)))

    def _take(self, step: Step) -> Batch | None:
        batch, self.places, self._held = step
        if batch and self.feed.ordered:
            self._shown[0] = batch.events[-1].revision
        return batch

    def _owed_bookmarks(self) -> Batch | None:
        return self._bookmarks(self._owed) if self._owed else None

    def _bookmarks(self, minimums: dict[range, int]) -> Batch | None:
        events: list[Event] = []
        for merge, minimum in list(minimums.items()):
            revision = min(self.places[i].complete for i in merge)
            # Inside a shared revision, the only true bookmark would go backwards.
            if revision < max(minimum, self._highest(merge)) or self.places[merge.start].pending:
                continue
            if self._owed.get(merge, revision + 1) <= revision:
                del self._owed[merge]
            self._shown[merge.start] = revision
            if not self.feed.lanes[merge.start].source.polled:
                events.append(self._notice(EventType.BOOKMARK, merge, revision))
        return Batch(events) if events else None

    def _notice(
        self,
        kind: EventType,
        merge: range,
        revision: int = 0,
        *,
        reason: Reason | None = None,
        message: str = "",
    ) -> Notice:
        lane: Lane = self.feed.lanes[merge.start]
        return Notice(
            type=kind,
            lane=None if self.feed.ordered else lane,
            revision=0 if lane.source.polled else revision,
            places=self.places,
            reason=reason,
            message=message,
        )

    def _merges_with(self, source: Source) -> list[range]:
        lanes = self.feed.lanes
        return [m for m in self.feed.merges if any(lanes[i].source is source for i in m)]

    def _highest(self, merge: range) -> int:
        return max(self.places[i].revision for i in merge)

    def _move(self, merge: range, place: Place) -> None:
        places = self.places
        self.places = (*places[: merge.start], *[place] * len(merge), *places[merge.stop :])
