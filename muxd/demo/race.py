"""The race: one script and one client, whichever merge stands between them."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from muxd.demo.merges import Merge
from muxd.demo.stage import RELEASES, RESOURCES, Stage, write_monitor, write_release
from muxd.sim import Cluster
from muxd_client import Event, EventType

Say = Callable[[str], None]
State = dict[str, str]  # Such as {"release shop": "version 2"}.

_START = 99  # So that the race is between two round numbers.


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    written: list[int]
    received: list[int]
    truth: State
    belief: State


async def race(stage: Stage, merge: Merge, say: Say) -> Outcome:
    cluster, faults = stage.sim.cluster, stage.sim.faults
    write_release(cluster, "shop", version=1)
    write_monitor(cluster, "shop", ready=3)
    while cluster.revision < _START:
        cluster.apply("configmaps", "unrelated")
    client = _Client(say)

    def wrote(revision: int) -> int:
        name, value = _describe(*_changes(cluster)[revision])
        say(f"  cluster  writes {revision}: {name}, {value}")
        return revision

    async with contextlib.aclosing(merge(stage, client.cursor)) as events:
        await client.read(events, until=lambda event: event.type is EventType.SYNCED)
        faults.hold(RELEASES.name)
        say("  network  delays the watch of releases")
        wrote(write_release(cluster, "shop", version=2))
        wrote(write_monitor(cluster, "shop", ready=2))
        await client.read(events, until=lambda event: event.type is not EventType.BOOKMARK)

    faults.release(RELEASES.name)
    say("  network  drops the client's connection, then recovers")
    say(f"  client   resumes after {client.revision}")
    async with contextlib.aclosing(merge(stage, client.cursor)) as events:
        # One watch is in order, so once this arrives no earlier release is still on its way.
        last = wrote(write_release(cluster, "blog", version=1))
        await client.read(events, until=lambda event: event.revision >= last)

    truth = dict(
        _describe(resource.kind, stored.decode())
        for resource in RESOURCES
        for stored in cluster.state(resource.name).values()
    )
    return Outcome(
        written=sorted(_changes(cluster)),
        received=client.received,
        truth=truth,
        belief=client.state,
    )


class _Client:
    """Keeps a copy of the objects, and its place in the stream, as any informer does."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self.state: State = {}
        self.received: list[int] = []
        self.cursor = ""
        self.revision = 0

    async def read(self, events: AsyncIterator[Event], *, until: Callable[[Event], bool]) -> None:
        async for event in events:
            self._handle(event)
            if event.cursor:
                self.cursor, self.revision = event.cursor, event.revision
            if until(event):
                return

    def _handle(self, event: Event) -> None:
        match event.type:
            case EventType.ADDED | EventType.MODIFIED:
                name, value = _describe(event.object["kind"], event.object)
                self.state[name] = value
                if event.revision > _START:
                    self.received.append(event.revision)
                    self._say(f"  client   receives {event.revision}")
            case EventType.SYNCED:
                self._say(f"  client   is in sync at revision {event.revision}")
            case EventType.STATUS:
                plural = event.resource.partition(".")[0]
                self._say(f"  client   receives no change, only a status: {plural} {event.state}")


def _changes(cluster: Cluster) -> dict[int, tuple[str, Mapping[str, Any]]]:
    """The kind and object of each write of the race, from the cluster's true history."""
    return {
        change.revision: (resource.kind, change.object.decode())
        for resource in RESOURCES
        for change in cluster.history(resource.name, after=_START)
    }


def _describe(kind: str, obj: Mapping[str, Any]) -> tuple[str, str]:
    name = f"{kind.lower()} {obj['metadata']['name']}"
    if kind == RELEASES.kind:
        return name, f"version {obj['spec']['version']}"
    return name, f"{obj['status']['ready']} pods ready"
