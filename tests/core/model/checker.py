"""Judges what one client receives, over all its connections, against the true history."""

from collections.abc import Sequence

from muxd.api.events import EventType, Reason
from muxd.api.record import Record
from muxd.core.batch import Event, Notice, ObjectEvent
from muxd.core.cursor import Place, Places
from tests.core.model.cluster import Cluster, Write
from tests.core.model.subscription import Selection, Subscription
from tests.core.model.watch import Watch


class Broken(AssertionError):
    """A promise was not kept. The message begins with its name."""


def require(kept: object, promise: str, detail: object) -> None:
    if not kept:
        raise Broken(f"{promise}: {detail}")


class Track:
    """What the client holds of one selection, and which of the true writes it has passed."""

    watch: Watch  # The rest of these describe the current connection.
    epoch: int  # Its source's, when the client connected or was last reset.
    resumed: Place
    unfinished: bool  # It connected without a whole snapshot.
    misled: bool  # It fell into the blind spot, and has had no RESET since.

    def __init__(self, cluster: Cluster, selection: Selection, minimum: int) -> None:
        self.cluster, self.selection = cluster, selection
        self.writes = cluster.writes(selection.resource)
        self.held: dict[str, Record] = {}
        self.synced = False
        self.passed = 0  # An index into `writes`.
        self.revision = minimum  # The highest that it has been shown.
        self.place = Place(0, pending=True)  # According to its cursor.

    def truth(self, revision: int | None = None) -> dict[str, Record]:
        state = self.cluster.state(self.selection.resource, revision)
        return {key: record for key, record in state.items() if self.selection.matches(record)}

    def seen_as(self, write: Write) -> EventType | None:
        before = self.selection.matches(write.previous)
        after = write.kind is not EventType.DELETED and self.selection.matches(write.record)
        if after:
            return EventType.MODIFIED if before else EventType.ADDED
        return EventType.DELETED if before else None

    def pass_through(self, revision: int, promise: str) -> None:
        while self.passed < len(self.writes) and self.writes[self.passed].revision <= revision:
            self._skip(promise)

    def take(self, event: ObjectEvent) -> None:
        record = event.record
        ahead = [write.record for write in self.writes[self.passed :]]
        require(record in ahead, "complete", f"{record.key} {record.revision} came again, or late")
        for _ in range(ahead.index(record)):
            self._skip("complete")
        write = self.writes[self.passed]
        self.passed += 1
        require(event.type is self.seen_as(write), "complete", f"{write} came as {event.type}")
        require(event.change.previous == write.previous, "complete", f"{write}: previous state")
        left = event.type is EventType.DELETED and write.kind is not EventType.DELETED
        require(event.left_selector == left, "complete", f"{write}: left_selector")
        if event.type is not write.kind:
            self.cluster.reached["left the selector" if left else "entered the selector"] += 1
        if event.type is EventType.DELETED:
            self.held.pop(record.key, None)
        else:
            self.held[record.key] = record

    def sync(self, revision: int) -> None:
        truth = self.truth(revision)
        require(list(self.held) == sorted(self.held), "snapshots", "keys are out of order")
        for key, record in self.held.items():
            require(truth.get(key) == record, "snapshots", f"{key} was not so at {revision}")
        for key in truth.keys() - self.held.keys():
            self._excuse(truth[key], "snapshots", f"{key} is missing at {revision}")
        self.synced = True
        self.passed = sum(write.revision <= revision for write in self.writes)

    def _skip(self, promise: str) -> None:
        write = self.writes[self.passed]
        self.passed += 1
        if self.seen_as(write):
            self._excuse(write.record, promise, f"{self.selection.resource} {write} was skipped")

    def _excuse(self, record: Record, promise: str, detail: str) -> None:
        """Allow only the blind spot: a list overlooked this whole life, and the client has none."""
        overlooked = self.watch.overlooked.get(record.uid, -1) >= self.epoch
        require(overlooked and record.key not in self.held, promise, detail)
        self.cluster.note("blind spot", self.watch, record.uid)
        self.misled = True


class Checker:
    def __init__(self, cluster: Cluster, subscription: Subscription, minimum: int = 0) -> None:
        self.tracks = [Track(cluster, selection, minimum) for selection in subscription.selections]
        self._ordered = subscription.ordered
        self._skips_snapshot = False

    def connected(self, watches: Sequence[Watch], *, skips_snapshot: bool) -> None:
        self._skips_snapshot = skips_snapshot
        for track, watch in zip(self.tracks, watches, strict=True):
            track.watch, track.epoch, track.resumed = watch, watch.source.epoch, track.place
            track.unfinished, track.misled = not track.synced, False

    def cursor(self, places: Places) -> None:
        """A cursor may claim nothing that the client has not been given."""
        for track, place in zip(self.tracks, places, strict=True):
            require(place.pending != track.synced, "resumable", f"{place} is in the wrong phase")
            track.place = place
            if track.synced:
                track.pass_through(place.complete, "resumable")

    def event(self, event: Event, lane: int | None) -> None:
        merge = self.tracks if self._ordered else [self.tracks[lane]]
        if isinstance(event, Notice):
            self._notice(event, merge)
        elif event.change:
            self._advance(merge, event.revision)
            for track in merge:
                track.pass_through(event.revision - 1, "complete")
            self.tracks[lane].take(event)
        else:
            track, key = self.tracks[lane], event.record.key
            require(not track.synced and key not in track.held, "snapshots", f"{key} is extra")
            require(event.places is None, "snapshots", f"{key} has a cursor")
            track.held[key] = event.record

    def caught_up(self) -> None:
        for track in self.tracks:
            require(track.synced, "live", f"{track.selection} has no snapshot")
            require(not track.misled, "complete", "no RESET followed a late event")
            for write in track.writes[track.passed :]:
                require(not track.seen_as(write), "live", f"{write} never came")
            require(track.held == track.truth(), "complete", f"{track.selection} ended wrong")

    def _notice(self, notice: Notice, merge: list[Track]) -> None:
        revision = notice.revision
        if notice.type is EventType.RESET:
            caused = any(_explains(track, notice.reason) for track in merge)
            require(caused, "needless reset", notice.message)
            for track in merge:
                track.held, track.epoch = {}, track.watch.source.epoch
                track.synced = track.misled = track.unfinished = False
        elif notice.type is EventType.BOOKMARK and merge[0].synced:
            self._advance(merge, revision)
            for track in merge:
                track.pass_through(revision, "bookmarks")
        else:
            for track in merge:
                if notice.type is EventType.BOOKMARK:
                    require(self._skips_snapshot, "snapshots", "a bookmark came first")
                    track.held = _as_if_listed(track, revision)
                require(not track.synced, "snapshots", "SYNCED came without a RESET")
                track.sync(revision)
            self._advance(merge, revision)

    def _advance(self, merge: list[Track], revision: int) -> None:
        for track in merge:
            require(track.synced, "snapshots", "a change came before SYNCED")
            require(revision >= track.revision, "ordered", f"{revision} after {track.revision}")
            current = track.cluster.revision(track.selection.resource)
            require(revision <= current, "bookmarks", f"{revision} is in the future")
            track.revision = revision


def _as_if_listed(track: Track, revision: int) -> dict[str, Record]:
    """Stand in for the snapshot that a client declined, blind spot included."""
    overlooked = track.watch.overlooked
    truth = sorted(track.truth(revision).items())
    return {key: r for key, r in truth if overlooked.get(r.uid) != track.watch.source.epoch}


def _explains(track: Track, reason: Reason | None) -> bool:
    source = track.watch.source
    match reason:
        case Reason.SNAPSHOT:
            return track.unfinished
        case Reason.RELISTED | Reason.LATE:
            return source.epoch != track.epoch
        case Reason.EXPIRED:
            unprovable = source.sure < track.resumed.revision <= source.compacted
            return track.synced and (source.log.start > track.place.complete or unprovable)
    return False
