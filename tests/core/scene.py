"""Stages a race by hand, with no machines. The simulation's checker judges every event here too."""

from functools import partial
from types import SimpleNamespace

from muxd.api.events import EventType, Reason
from muxd.core.cache import HistoryBudget
from muxd.core.cursor import Place, Places
from muxd.core.feed import Batch, Event, Feed, ObjectEvent
from muxd.core.lane import Lane
from muxd.core.listed import Identities
from muxd.core.progress import Semantics
from muxd.core.reader import Reader
from muxd.core.source import Contradiction
from muxd.core.store import Store
from tests.core.records import make_source
from tests.simulation.checker import Checker
from tests.simulation.history import Cluster
from tests.simulation.wants import Selection, Wants


class Watch:
    """A source, fed from the true history as slowly as the test likes."""

    def __init__(self, cluster: Cluster, history: HistoryBudget, resource: str, namespace: str):
        self.cluster, self.resource, self.namespace = cluster, resource, namespace
        self.source = make_source(resource, namespace, history)
        self.relist()

    def relist(self) -> None:
        revision = self.cluster.revision(self.resource)
        if self.source.serving:
            self.source.discard(Reason.RELISTED, "a test")
        self.source.load(
            Store(self._state(revision)), revision, Semantics.watched(self.resource, False)
        )
        self.cut()

    def cut(self) -> None:
        """Reopen it from what the stream itself proved."""
        stream = self.source.progress.stream
        self._sent = sum(write.revision <= stream for write in self.cluster.writes(self.resource))

    def deliver(self, limit: int | None = None) -> None:
        writes = self.cluster.writes(self.resource)[self._sent :][:limit]
        self._sent += len(writes)
        try:
            self.source.follow((w.kind, w.record) for w in writes if self._covers(w.record))
        except Contradiction as contradiction:
            assert (contradiction.reason, contradiction.disorder) == (Reason.LATE, False)

    def bookmark(self) -> None:
        self.deliver()
        self.source.bookmark(self.cluster.revision(self.resource))

    def compare(self, revision: int | None = None) -> bool:
        revision = revision or self.cluster.revision(self.resource)
        listed = {record.key: (record.uid, record.revision) for record in self._state(revision)}
        return self.source.compare(Identities(listed, revision))

    def _covers(self, record) -> bool:
        return self.namespace in ("", record.namespace)

    def _state(self, revision: int):
        return list(filter(self._covers, self.cluster.state(self.resource, revision).values()))


class Replica:
    def __init__(self, cluster: Cluster, *sources: str, budget: int = 1 << 40) -> None:
        """Each is "resource" or "resource/namespace". They are listed now, and in one domain."""
        self.cluster, history = cluster, HistoryBudget(budget)
        self.watches = [Watch(cluster, history, *source.partition("/")[::2]) for source in sources]
        self.stopwatch = lambda: lambda: False
        self.notified: set[Feed] = set()
        self._feeds: dict[Wants, Feed] = {}
        self.join()

    def join(self) -> None:
        for watch in self.watches:
            self.watches[0].source.domain.absorb(watch.source.domain)

    def watch(self, resource: str, namespace: str = "") -> Watch:
        wanted = ((resource, ""), (resource, namespace))
        return next(watch for watch in self.watches if (watch.resource, watch.namespace) in wanted)

    def feed(self, wants: Wants) -> Feed:
        if wants not in self._feeds:
            lanes = [Lane(self.watch(*s[:2]).source, s.filter()) for s in wants.selections]
            feed = Feed(
                lanes, self.stopwatch, ordered=wants.ordered, cluster=SimpleNamespace(uid="")
            )
            feed.expect(3)
            for lane in lanes:
                lane.attach(partial(self._notify, feed))
            self._feeds[wants] = feed
        return self._feeds[wants]

    def sweep(self, wants: Wants) -> None:
        for lane in self._feeds.pop(wants).lanes:
            lane.detach()

    def _notify(self, feed: Feed) -> None:
        feed.changed()
        self.notified = self.notified & set(self._feeds.values()) | {feed}

    # As a witness for the checker. Each test states its resets, and where it is blind.

    def overlooked(self, track, uid: str) -> bool:
        return "/brief@" in uid

    def bridged(self, track, revision: int) -> bool:
        return False

    def explains(self, track, notice) -> bool:
        return True


class Client:
    def __init__(self, replica: Replica, *selections: str | Selection, ordered=True, minimum=0):
        chosen = [Selection(*s.split("/")) if isinstance(s, str) else s for s in selections]
        self.wants = Wants(tuple(chosen), ordered)
        self._checker = Checker(replica.cluster, self.wants)
        self._minimum, self._cursor = minimum, ""
        self.connect(replica)

    def connect(self, replica: Replica) -> None:
        """Nothing but the cursor survives."""
        feed = replica.feed(self.wants)
        if self._cursor:
            self.reader = Reader.resume(feed, feed.tokens.read_cursor(self._cursor))
        else:
            self.reader = Reader(feed, (Place(self._minimum, pending=True),) * len(feed.lanes))
        self._checker.connected(replica)

    def handle(self, batch: Batch | None, limit: int | None = None) -> list[str]:
        if batch is None:
            return []
        self._save(batch.before)
        return [self._take(event) for event in batch.events[:limit]]

    def _take(self, event: Event) -> str:
        self._checker.event(event, event.lane and self.reader.feed.lanes.index(event.lane))
        self._save(event.places)
        if isinstance(event, ObjectEvent):
            return f"{event.type.name} {event.record.key} {event.revision}"
        reset = event.type is EventType.RESET
        return f"{event.type.name} {event.reason if reset else event.revision}"

    def _save(self, places: Places | None) -> None:
        if places:
            self._checker.cursor(places)
            self._cursor = self.reader.feed.tokens.cursor(places)


def read(client: Client) -> list[str]:
    """Everything that is ready."""
    events = []
    while batch := client.reader.read(afresh=True):
        events += client.handle(batch)
    return events


def read_and_drop(client: Client, count: int) -> list[str]:
    """The first events of the next batch. The connection dies before the rest."""
    return client.handle(client.reader.read(), count)


def tick(client: Client) -> list[str]:
    """What the bookmark timer would send."""
    return read(client) + client.handle(client.reader.bookmarks())


def needs(client: Client) -> list[str]:
    return [f"{n.want.name} {n.source.resource.name} {n.revision}" for n in client.reader.needs()]
