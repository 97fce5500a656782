"""The client loop of the proto. Nothing but a cursor string survives a disconnect."""

import asyncio
import contextlib
from collections.abc import Callable

from muxd.api import request
from muxd.api.errors import Denied, NotFound, Unavailable
from muxd.api.events import EventType
from muxd.core.cursor import Places
from muxd.core.reader import Resuming
from muxd.hub import Batch, ObjectEvent, Subscription
from tests.simulation.checker import Checker, Witness, require
from tests.simulation.history import Cluster
from tests.simulation.replica import Replica
from tests.simulation.wants import Wants

CALLER = request.Caller("a simulated client")
# What a client retries. Anything else would be a wrong answer to these requests.
PASSING = (Unavailable, Denied, NotFound)


class Client:
    def __init__(self, name: str, cluster: Cluster, wants: Wants, start: request.Start) -> None:
        self.name, self.cluster, self.wants = name, cluster, wants
        self.subscription: Subscription | None = None
        self.replica: Replica | None = None
        self.deaf_for = 0.0  # It does not read for this long after its next batch.
        self.dies_after: int | None = None  # So many more events.
        self.connections = 0
        self.knows_cluster = True  # Whether its cursor names one.
        self.owed = 0  # The bookmark that a Progress call has promised.
        self.forget(start)

    @property
    def is_resuming(self) -> bool:
        """Whether its replica has yet to confirm its cursor."""
        phases = self.subscription.reader._phases if self.subscription else ()
        return any(isinstance(phase, Resuming) for phase in phases)

    def forget(self, start: request.Start) -> None:
        self._start = start
        minimum = start.revision if isinstance(start, request.AtLeast) else 0
        reached = minimum <= self.cluster.revision(self.wants.selections[0].resource)
        self.checker = Checker(self.cluster, self.wants, minimum * reached)

    async def run(self, choose: Callable[[], tuple[Replica, Witness]]) -> None:
        while True:
            replica, witness = choose()
            try:
                if replica.up.is_set():
                    await self._stream(replica, witness)
            except PASSING as error:
                self.cluster.note("refused", self.name, error)
            await asyncio.sleep(0.5)

    async def _stream(self, replica: Replica, witness: Witness) -> None:
        start, (selections, order) = self._start, self.wants.request()
        subscription = await replica.hub.watch(selections, order, start, caller=CALLER)
        resuming = isinstance(start, request.Cursor)
        self.cluster.note("resume" if resuming else "start", self.name, f"on {replica.name}")
        reached, tracks = self.cluster.reached, self.checker.tracks
        reached["resume on another replica"] += resuming and replica is not self.replica
        reached["resume inside a revision"] += any(track.place.key for track in tracks)
        self.checker.connected(
            witness, subscription.lanes, skips_snapshot=isinstance(start, request.Fresh)
        )
        self.subscription, self.replica, self.connections = (
            subscription,
            replica,
            self.connections + 1,
        )
        try:
            with contextlib.closing(subscription):
                while self._take(await subscription.next(), subscription):
                    if self.deaf_for:
                        pause, self.deaf_for = self.deaf_for, 0
                        await asyncio.sleep(pause)
        finally:
            self.subscription, self.owed = None, 0

    def _take(self, batch: Batch, subscription: Subscription) -> bool:
        self._save(batch.before, subscription)
        for event in batch.events:
            if self.dies_after == 0:
                self.dies_after, inside = None, "a batch" if event.places else "a snapshot"
                self.cluster.note(f"disconnect inside {inside}", self.name)
                return False
            self.dies_after = self.dies_after and self.dies_after - 1
            if isinstance(event, ObjectEvent):
                self.cluster.note(
                    event.type.name, self.name, f"{event.record.key} {event.revision}"
                )
                self.cluster.reached["polled change"] += bool(event.change and not event.revision)
                uid = self.replica.session.cluster.uid
                ours = int(event.record.uid.partition(":")[0]) >= int(uid or 0)
                require(ours, "cluster", f"{event.record.uid} is served as cluster {uid}'s")
            else:
                case = f"{event.type.name} {event.reason or event.state or ''}".strip()
                self.cluster.note(case, self.name, event.message or event.revision)
                if event.type is EventType.RESET or event.revision >= self.owed:
                    self.owed = 0
            if event.type is not EventType.STATUS:
                self.checker.event(event, event.lane and subscription.lanes.index(event.lane))
                self._save(event.places, subscription)
        self.cluster.reached["snapshot of several batches"] += (
            event.type is EventType.ADDED and not event.places
        )
        return True

    def _save(self, places: Places | None, subscription: Subscription) -> None:
        if places:
            self.checker.cursor(places)
            self.knows_cluster = bool(self.replica.session.cluster.uid)
            self._start = request.Cursor(subscription.cursor_at(places))
