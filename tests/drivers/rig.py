"""A hub on the simulation's API server. Tests that use it run on virtual time."""

import asyncio
import contextlib

from muxd.aio.tasks import now
from muxd.api.events import EventType
from muxd.api.request import AtLeast, Cursor, Order, Selection
from muxd.api.work import finish
from muxd.hub import ObjectEvent
from tests.simulation.client import CALLER
from tests.simulation.etcd import Etcd
from tests.simulation.replica import Replica
from tests.simulation.server import ApiServer, Link


class Subscriber:
    def __init__(self, subscription) -> None:
        self.events: list[str] = []
        self.cursor = ""
        self.subscription = subscription

    @property
    def resets(self) -> list[str]:
        return [event.split()[1] for event in self.events if event.startswith("RESET")]

    async def read(self) -> None:
        with contextlib.closing(self.subscription):
            while True:
                for event in (await self.subscription.next()).events:
                    if event.places:
                        self.cursor = self.subscription.cursor_at(event.places)
                    if isinstance(event, ObjectEvent):
                        self.events.append(f"{event.type.name} {event.record.key}")
                    elif event.type is not EventType.BOOKMARK:
                        said = event.type.name, event.reason or event.state, event.message
                        self.events.append(" ".join(filter(None, said)))


class Rig(Replica):
    def __init__(self, api: ApiServer | None = None, ledger: str = "", **settings) -> None:
        self.api = api or ApiServer()
        self.cluster, link = self.api.cluster, Link(self.api)
        super().__init__(link, Etcd(link, ledger) if ledger else None, **settings)
        others = self.cluster.on_write
        self.cluster.on_write = lambda resource: (others(resource), self.written(resource))

    async def subscribe(self, *resources: str | Selection, cursor: str = "") -> Subscriber:
        """It has had a second to sync."""
        selections = [Selection(r) if isinstance(r, str) else r for r in resources]
        start = Cursor(cursor) if cursor else AtLeast()
        subscription = await self.hub.watch(selections, Order.DEFAULT, start, caller=CALLER)
        subscriber = Subscriber(subscription)
        subscriber.task = self.tasks.spawn(subscriber.read(), "subscriber", Exception)
        await asyncio.sleep(1)
        return subscriber

    def times(self, kind: str, since: float = 0) -> list[float]:
        return [r.time for r in self.link.requests if r.kind == kind and r.time > since]

    def kinds(self, since: float) -> set[str]:
        """Of the requests that were not routine."""
        return {r.kind for r in self.link.requests if r.time > since} - {"watch", "kube-system"}

    def status(self, name: str):
        return next(source for source in finish(self.hub.status()).sources if source.name == name)

    async def hold(self, subscriber: Subscriber, resource: str = "pods", key: str = "a/x") -> float:
        """How long an event takes that needs a proof, since something unwatched comes before it."""
        self.cluster.put("leases", "a/x")
        self.cluster.put(resource, key)
        began, seen = now(), len(subscriber.events)
        while not any(event.endswith(f" {key}") for event in subscriber.events[seen:]):
            assert now() < began + 60, "it is held for good"
            await asyncio.sleep(0.005)
        return now() - began

    def flicker(self, resource: str, seconds: float, key: str = "a/brief") -> None:
        """An object comes and goes while its watch lags."""
        self.link.lagging[resource] = now() + seconds
        self.cluster.put(resource, key)
        self.cluster.delete(resource, key)

    def refuse(self, resource: str, status: int, seconds: float) -> None:
        self.link.refusing[resource] = status, now() + seconds
        self.link.end_watches("cut", resource)
