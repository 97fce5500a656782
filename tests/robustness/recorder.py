"""What the clients of every kind share: a history, and a way to stop reading."""

import abc
import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tests.harness.api import Object, revision_of
from tests.robustness.evidence import TAGS, Delivery, History, State, Subscription
from tests.robustness.replica import Replica

# A client with several replicas moves to the next after a random number of events, up to this.
MOST_EVENTS = 150


class Recorder(abc.ABC):
    def __init__(self, subscription: Subscription, replicas: Sequence[Replica], seed: int) -> None:
        self.subscription = subscription
        self.resets = 0
        self._replicas = [r for r in replicas if r.name in subscription.replicas]
        self._random = random.Random(f"{subscription} {seed}")
        self._deliveries: list[Delivery] = []
        self._positions = dict.fromkeys(subscription.sequences, 0)
        self._reading = asyncio.Event()
        self._reading.set()

    @abc.abstractmethod
    async def run(self) -> None:
        """Record until cancelled, or until the client gives up."""

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """Stay connected, and read nothing."""
        self._reading.clear()
        try:
            yield
        finally:
            self._reading.set()

    def history(self) -> History:
        return History(self.subscription, self._deliveries.copy())

    def has_reached(self, marks: dict[str, int]) -> bool:
        return all(
            self._positions[name] >= max(marks[resource] for resource in resources)
            for name, resources in self.subscription.sequences.items()
        )

    def _stays(self) -> Iterator[tuple[int, int]]:
        """Which replica to read from next, and for how many events. Zero means for good."""
        for index in itertools.cycle(range(len(self._replicas))):
            yield index, self._random.randint(1, MOST_EVENTS) if len(self._replicas) > 1 else 0

    def _record(
        self,
        kind: str,
        resource: str = "",
        revision: int = 0,
        obj: Object | None = None,
        previous: Object | None = None,
        **details: Any,
    ) -> None:
        if obj:
            details["key"] = f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
            details["state"] = self._state(obj)
        if previous:
            details["previous"] = self._state(previous)
        delivery = Delivery(time.monotonic(), kind, resource, self._untagged(revision), **details)
        self._deliveries.append(delivery)
        self.resets += kind == "RESET"
        if kind == "RESET" or (revision and not delivery.in_snapshot):
            self._positions[self.subscription.sequence_of(resource)] = delivery.revision

    def _state(self, obj: Object) -> State:
        return State.of(obj, self._untagged(revision_of(obj)))

    def _untagged(self, revision: int) -> int:
        return revision // TAGS if self.subscription.is_view else revision
