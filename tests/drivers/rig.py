"""A hub on the simulation's API server. Tests that use it run on virtual time."""

import asyncio
import contextlib

from muxd.aio.tasks import now
from muxd.api.events import EventType
from muxd.api.request import AtLeast, Cursor, Order, Selection
from muxd.hub import ObjectEvent
from tests.simulation.client import CALLER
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
    def __init__(self, api: ApiServer | None = None, **settings) -> None:
        self.api = api or ApiServer()
        self.cluster = self.api.cluster
        super().__init__(Link(self.api), **settings)
        self.cluster.on_write = lambda _: [watch.wake() for watch in self.link.watches]

    async def subscribe(self, *resources: str, cursor: str = "") -> Subscriber:
        """It has had a second to sync."""
        selections, start = [*map(Selection, resources)], Cursor(cursor) if cursor else AtLeast()
        subscription = await self.hub.watch(selections, Order.DEFAULT, start, caller=CALLER)
        subscriber = Subscriber(subscription)
        subscriber.task = self.tasks.spawn(subscriber.read(), "subscriber", Exception)
        await asyncio.sleep(1)
        return subscriber

    def times(self, kind: str, since: float = 0) -> list[float]:
        return [r.time for r in self.link.requests if r.kind == kind and r.time > since]

    def refuse(self, resource: str, status: int, seconds: float) -> None:
        self.link.refusing[resource] = status, now() + seconds
        self.link.end_watches("cut", resource)
