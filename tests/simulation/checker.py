"""Judges what one client receives, over all its connections, against the true history."""

from collections.abc import Sequence
from typing import Protocol

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.core.cursor import Place, Places
from muxd.core.feed import Event, Notice, ObjectEvent
from muxd.core.lane import Lane
from muxd.core.source import Source
from tests.simulation.history import POLLED, Cluster, Write
from tests.simulation.wants import Selection, Wants


class Broken(AssertionError):
    """A promise was not kept. The message begins with its name."""


def require(kept: object, promise: str, detail: object) -> None:
    if not kept:
        raise Broken(f"{promise}: {detail}")


class Witness(Protocol):
    """What is known of the replica that serves a track."""

    def overlooked(self, track: "Track", uid: str) -> bool:
        """Whether one of its lists missed that object's whole life."""

    def bridged(self, track: "Track", revision: int) -> bool:
        """Whether it went past that revision by comparing lists, with no ledger to vouch."""

    def explains(self, track: "Track", notice: Notice) -> bool: ...


class Track:
    """What the client holds of one selection, and which of the true writes it has passed."""

    witness: Witness  # The rest of these describe the current connection.
    source: Source | None = None
    alone = False  # Its merge has no other source.
    resumed: Place
    unfinished: bool  # It connected without a whole snapshot.
    misled: tuple[int, ...]  # What it has missed in the blind spot, with no RESET since.
    reset: bool

    def __init__(self, cluster: Cluster, selection: Selection, minimum: int) -> None:
        self.cluster, self.selection = cluster, selection
        self.writes = cluster.writes(selection.resource)
        self.held: dict[str, Record] = {}
        self.synced = False
        self.exact = selection.resource != POLLED  # Whether each event is judged.
        self.passed = 0  # An index into `writes`.
        self.revision = minimum  # The highest that it has been shown.
        self.place = Place(0, pending=True)  # According to its cursor.

    def truth(self, revision: int | None = None) -> dict[str, Record]:
        state = self.cluster.state(self.selection.resource, revision)
        return {key: record for key, record in state.items() if self.selection.matches(record)}

    def is_right(self) -> bool:
        return bodies(self.held) == bodies(self.truth())

    def seen_as(self, write: Write) -> EventType | None:
        before = self.selection.matches(write.previous)
        after = write.kind is not EventType.DELETED and self.selection.matches(write.record)
        if after:
            return EventType.MODIFIED if before else EventType.ADDED
        return EventType.DELETED if before else None

    def pass_through(self, revision: int, promise: str) -> None:
        while self.exact and any(w.revision <= revision for w in self.writes[self.passed :][:1]):
            self._skip(promise)

    def take(self, event: ObjectEvent) -> None:
        record = event.record
        if self.exact:
            self._match(event)
        if event.type is EventType.DELETED:
            self.held.pop(record.key, None)
        else:
            self.held[record.key] = record

    def _match(self, event: ObjectEvent) -> None:
        record, previous = event.record, event.change.previous
        ahead = [write.record.body for write in self.writes[self.passed :]]
        require(record.body in ahead, "complete", f"{record.key} {record.revision} came again")
        for _ in range(ahead.index(record.body)):
            self._skip("complete")
        write = self.writes[self.passed]
        self.passed += 1
        require(event.type is self.seen_as(write), "complete", f"{write} came as {event.type}")
        same = (previous and previous.body) == (write.previous and write.previous.body)
        require(same, "complete", f"{write}: previous state")
        left = event.type is EventType.DELETED and write.kind is not EventType.DELETED
        require(event.left_selector == left, "complete", f"{write}: left_selector")
        if event.type is not write.kind:
            self.cluster.reached["left the selector" if left else "entered the selector"] += 1

    def sync(self, revision: int) -> None:
        require(list(self.held) == sorted(self.held), "snapshots", "keys are out of order")
        self.synced = True
        if self.exact:
            truth = self.truth(revision)
            for key, body in bodies(self.held).items():
                right = key in truth and truth[key].body == body
                require(right, "snapshots", f"{key} was not so at {revision}")
            for key in sorted(truth.keys() - self.held.keys()):
                self._excuse(truth[key], "snapshots", f"{key} is missing at {revision}")
            self.passed = sum(write.revision <= revision for write in self.writes)

    def _skip(self, promise: str) -> None:
        write = self.writes[self.passed]
        self.passed += 1
        if self.seen_as(write):
            self._excuse(write.record, promise, f"{self.selection.resource} {write} was skipped")

    def _excuse(self, record: Record, promise: str, detail: str) -> None:
        """Allow only an object that the client lacks, and that came and went between two lists."""
        require(record.key not in self.held, promise, detail)
        if self.witness.bridged(self, record.revision):
            self.cluster.note("excused: inside a gap", self.selection.resource, record.uid)
            return
        require(self.witness.overlooked(self, record.uid), promise, detail)
        self.cluster.note("blind spot", self.selection.resource, record.uid)
        self.misled += (record.revision,)


class Checker:
    def __init__(self, cluster: Cluster, wants: Wants, minimum: int = 0) -> None:
        self.tracks = [Track(cluster, selection, minimum) for selection in wants.selections]
        self._ordered = wants.ordered
        self._skips_snapshot = False

    def connected(
        self, witness: Witness, lanes: Sequence[Lane] = (), *, skips_snapshot: bool = False
    ) -> None:
        self._skips_snapshot = skips_snapshot
        for track in self.tracks:
            track.witness, track.resumed, track.unfinished = (
                witness,
                track.place,
                track.place.pending,
            )
            track.misled, track.reset = (), False
        for track, lane in zip(self.tracks, lanes, strict=False):
            track.source = lane.source
            track.alone = not self._ordered or len({lane.source for lane in lanes}) == 1

    def lose_history(self) -> None:
        """Until muxd has noticed, events need match no history. The state must still end right."""
        for track in self.tracks:
            track.exact, track.misled = False, ()

    def regain_history(self) -> None:
        for track in self.tracks:
            if not track.exact and track.selection.resource != POLLED:
                track.exact, track.passed, track.revision = True, len(track.writes), 0

    def cursor(self, places: Places) -> None:
        """A cursor may claim nothing that the client has not been given."""
        for track, place in zip(self.tracks, places, strict=True):
            require(place.pending or track.synced, "resumable", f"{place} is in a snapshot")
            track.place = place
            if not place.pending:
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
            for revision in track.misled:  # One in a gap never arrives.
                lost = track.witness.bridged(track, revision)
                require(lost, "complete", "no RESET followed a late event")
            for write in track.writes[track.passed :] if track.exact else ():
                owed = track.seen_as(write) and not track.witness.bridged(track, write.revision)
                require(not owed, "live", f"{write} never came")
            require(track.is_right(), "complete", f"{track.selection} ended wrong")

    def _notice(self, notice: Notice, merge: list[Track]) -> None:
        revision = notice.revision
        if notice.type is EventType.RESET:
            caused = any(track.witness.explains(track, notice) for track in merge)
            require(caused, "needless reset", f"{notice.reason}: {notice.message}")
            for track in merge:
                track.held, track.reset, track.misled = {}, True, ()
                track.synced = track.unfinished = False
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
            if not track.exact:
                continue
            require(revision >= track.revision, "ordered", f"{revision} after {track.revision}")
            current = track.cluster.revision(track.selection.resource)
            require(revision <= current, "bookmarks", f"{revision} is in the future")
            track.revision = revision


def _as_if_listed(track: Track, revision: int) -> dict[str, Record]:
    """Stand in for the snapshot that a client declined."""
    return dict(sorted(track.truth(revision).items()))


def bodies(records: dict[str, Record]) -> dict[str, bytes]:
    return {key: record.body for key, record in records.items()}
