"""The client loop of the proto. Nothing but a cursor string survives a disconnect."""

from muxd.api.events import EventType
from muxd.core.batch import Batch, Event, ObjectEvent
from muxd.core.cursor import Place, Places
from muxd.core.reader import Reader
from tests.core.model.checker import Checker, require
from tests.core.model.cluster import Cluster
from tests.core.model.replica import Replica, Stream
from tests.core.model.subscription import Subscription
from tests.core.model.watch import Watch


class Client:
    replica: Replica

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        subscription: Subscription,
        *,
        minimum: int = 0,
        now: bool = False,
    ) -> None:
        self.name, self.cluster, self.subscription = name, cluster, subscription
        self._minimum, self._now = minimum, now
        reached = minimum <= cluster.revision(subscription.selections[0].resource)
        self.checker = Checker(cluster, subscription, minimum if reached else 0)
        self.stream: Stream | None = None
        self.cursor = ""
        self._owed: dict[int | None, int] = {}  # By lane, or for all of them.

    def connect(self, replica: Replica) -> None:
        self.disconnect()
        feed = replica.feed(self.subscription)
        skip = self._now and not self.cursor
        if self.cursor:
            places = feed.tokens.read_cursor(self.cursor)
            reader = Reader.resume(feed, places)
            self.cluster.note("resume", self.name, f"on {replica.name} at {_brief(places)}")
            self.cluster.reached["resume inside a revision"] += any(place.key for place in places)
            self.cluster.reached["resume on another replica"] += replica is not self.replica
        else:
            places = (Place(self._minimum, pending=True),) * len(feed.lanes)
            reader = Reader(feed, places, skip_snapshot=skip)
            self.cluster.note("start", self.name, f"on {replica.name}: {self.subscription}")
        self.replica, self.stream = replica, replica.open(reader)
        watches = [replica.watches[lane.source] for lane in feed.lanes]
        self.checker.connected(watches, skips_snapshot=skip)

    def disconnect(self, case: str = "disconnect") -> None:
        if self.stream:
            self.cluster.note(case, self.name)
            self.replica.close(self.stream)
            self.stream = None
            self._owed.clear()

    def handle(self, batch: Batch | None, limit: int | None = None) -> list[str]:
        """Take a batch, or take `limit` of its events and disconnect. Returns what it took."""
        if batch is None:
            return []
        require(batch.events, "live", "an empty batch")
        self._save(batch.before)
        taken = [self._take(event) for event in batch.events[:limit]]
        last = batch.events[-1]
        self.cluster.reached["snapshot of several batches"] += last.places is None
        if limit is not None:
            rest = batch.events[limit:]
            inside = "a snapshot" if rest and rest[0].places is None else "a batch"
            self.disconnect(f"disconnect inside {inside}" if rest else "disconnect")
        return taken

    def progress(self, watch: Watch, revision: int) -> None:
        """Somebody called Progress for one of its replica's sources."""
        for i, track in enumerate(self.checker.tracks):
            if self.stream and track.watch is watch:
                self.cluster.note("progress", self.name, f"{watch} {revision}")
                lane = None if self.subscription.ordered else i
                self._owed[lane] = max(revision, self._owed.get(lane, 0))
                self.stream.reader.owe_bookmark(watch.source, revision)
                self.stream.awake = True

    def caught_up(self) -> None:
        self.checker.caught_up()
        require(not self._owed, "live", f"{self.name} is still owed bookmarks: {self._owed}")
        require(not self.stream.reader.needs(), "live", f"{self.name} still has needs")

    def _take(self, event: Event) -> str:
        lane = self.stream.reader.feed.lanes.index(event.lane) if event.lane else None
        if isinstance(event, ObjectEvent):
            case, detail = event.type.name, f"{event.record.key} {event.revision}"
        elif event.type is EventType.RESET:
            case, detail = f"RESET {event.reason}", ""
        else:
            case, detail = event.type.name, str(event.revision)
        self.cluster.note(case, self.name, f"{detail} {event.lane.filter if event.lane else ''}")
        self.checker.event(event, lane)
        if event.type is EventType.BOOKMARK and event.revision >= self._owed.get(lane, 0):
            self._owed.pop(lane, None)
        self._save(event.places)
        return f"{case} {detail}".strip()

    def _save(self, places: Places | None) -> None:
        if places:
            self.checker.cursor(places)
            self.cursor = self.stream.reader.feed.tokens.cursor(places)


def _brief(places: Places) -> str:
    return " ".join(f"{r}{key and ':'}{key}{'?' * pending}" for r, key, pending in places)
