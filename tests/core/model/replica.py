"""The hub's part. It wakes a reader no more often than the hub does, so a lost wake-up shows."""

from collections.abc import Iterable, Sequence
from functools import partial

from muxd.core.batch import Batch
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from muxd.core.log import History
from muxd.core.need import Need, Want
from muxd.core.reader import Reader
from muxd.core.source import Source
from tests.core.model.cluster import Cluster
from tests.core.model.subscription import Selection, Subscription
from tests.core.model.watch import Watch


class Stream:
    """One call of Watch."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.awake = True
        self.needs: list[Need] = []

    def read(self, *, afresh: bool = False) -> Batch | None:
        batch = self.reader.read(afresh=afresh)
        self.needs = self.reader.needs()
        self.awake = batch is not None
        return batch


class Replica:
    def __init__(
        self,
        name: str,
        cluster: Cluster,
        layout: Iterable[tuple[str, str]],
        *,
        budget: int = 1 << 40,
        lists: bool = True,
    ) -> None:
        self.name, self.cluster, self.lists = name, cluster, lists
        history = History(budget)
        self.watches: dict[Source, Watch] = {}
        for resource, namespace in layout:
            label = f"{name} {resource} {namespace}".strip()
            watch = Watch(cluster, history, resource, namespace, label)
            watch.source.on_advance = partial(self.wake, watch.source)
            self.watches[watch.source] = watch
        self.streams: list[Stream] = []
        self.unanswered: list[tuple[Watch, int]] = []  # Lists, with the revisions they read.
        self.resting = False  # Whether readers hear of changes only at the next `round`.
        self.due: dict[Feed, None] = {}
        self._feeds: dict[Subscription, Feed] = {}

    def watch(self, resource: str, namespace: str = "") -> Watch:
        return next(
            watch
            for watch in self.watches.values()
            if watch.resource == resource and watch.namespace in ("", namespace)
        )

    def feed(self, subscription: Subscription) -> Feed:
        if subscription not in self._feeds:
            lanes = [self._lane(selection) for selection in subscription.selections]
            feed = self._feeds[subscription] = Feed(lanes, ordered=subscription.ordered)
            feed.memory = 3
            for lane in lanes:
                lane.attach(partial(self._notify, feed))
        return self._feeds[subscription]

    def open(self, reader: Reader) -> Stream:
        if self._streams_of(reader.feed):
            self.cluster.note("shared feed", self.name)
        self.streams.append(Stream(reader))
        return self.streams[-1]

    def close(self, stream: Stream) -> None:
        """End a stream. Its feed lingers until `sweep`."""
        self.streams.remove(stream)

    def sweep(self) -> None:
        for subscription, feed in list(self._feeds.items()):
            if not self._streams_of(feed):
                del self._feeds[subscription]
                for lane in feed.lanes:
                    lane.detach()

    def wake(self, source: Source) -> None:
        for stream in self.streams:
            if any(need.source is source for need in stream.needs):
                stream.awake = True

    def round(self) -> None:
        for feed in self.due:
            feed.changed()
            for stream in self._streams_of(feed):
                stream.awake = True
        self.due.clear()

    def relist(self, watch: Watch, revision: int | None = None) -> None:
        watch.relist(revision)
        self.wake(watch.source)

    def set_serving(self, watch: Watch, serving: bool) -> None:
        if watch.open and watch.source.serving != serving:
            self.cluster.note("allowed" if serving else "403", watch)
            watch.source.serving = serving
            self.wake(watch.source)

    def meet(self, stream: Stream, need: Need) -> None:
        source, watch = need.source, self.watches[need.source]
        current = self.cluster.revision(watch.resource)
        if need.met or not source.serving:
            return
        self.cluster.note(f"need {need.want.name}", watch, need.revision)
        if need.peer:
            self._join(source, need.peer)
        elif need.revision > current:
            self.cluster.note("not reached", watch)
            stream.reader.not_reached(source, current)
            stream.awake = True
        elif need.want is Want.EXISTS:
            source.head = current
        elif not self.lists:
            watch.bookmark()
        elif need.want is not Want.CERTAIN:
            self.unanswered.append((watch, current))
        elif need.revision >= self.cluster.compacted(watch.resource):
            self.unanswered.append((watch, need.revision))
        else:
            self.cluster.note("exact list is compacted", watch)
            source.compacted = need.revision
            self.wake(source)

    def answer(self, index: int = 0) -> None:
        watch, revision = self.unanswered.pop(index)
        watch.compare(revision)

    def _join(self, source: Source, peer: Source) -> None:
        if peer.serving:
            peer.domain.absorb(source.domain)
            # All of them: another reader's need may be on the side that kept its domain.
            for member in peer.domain.members:
                self.wake(member)

    def _lane(self, selection: Selection) -> Lane:
        return Lane(self.watch(selection.resource, selection.namespace).source, selection.filter())

    def _notify(self, feed: Feed) -> None:
        self.due[feed] = None
        if not self.resting:
            self.round()

    def _streams_of(self, feed: Feed) -> Sequence[Stream]:
        return [stream for stream in self.streams if stream.reader.feed is feed]
