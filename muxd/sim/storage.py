"""The simulator's etcd: revision counters, sorted objects, and every change made to them."""

import asyncio
import heapq
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec
from sortedcontainers import SortedDict


@dataclass(frozen=True, slots=True)
class Stored:
    """One state of one object.

    It is kept encoded, without the parts that depend on who asks: apiVersion, kind and
    resourceVersion. Serving it then takes only a concatenation.
    """

    namespace: str
    name: str
    uid: str
    created: str
    labels: Mapping[str, str]
    revision: int
    metadata: bytes  # a JSON object
    content: bytes  # a JSON object of the other top-level fields

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)

    def decode(self) -> dict[str, Any]:
        return {"metadata": msgspec.json.decode(self.metadata), **msgspec.json.decode(self.content)}


def key_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


@dataclass(frozen=True, slots=True)
class Change:
    """One entry of the true history. The object of a deletion is its last state."""

    revision: int
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: Stored
    previous: Stored | None

    @property
    def key(self) -> str:
        return self.object.key


class Domain:
    """A revision counter, shared by the resources of one etcd."""

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self._advanced = asyncio.Event()

    def advance(self) -> int:
        self.revision += 1
        self._advanced.set()
        return self.revision

    async def reach(self, revision: int) -> None:
        while self.revision < revision:
            self._advanced.clear()
            await self._advanced.wait()


class Watcher(Protocol):
    def notify(self, change: Change) -> None: ...
    def close(self) -> None: ...


class Table:
    """The objects of one resource, in key order, and their history."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.objects: SortedDict[str, Stored] = SortedDict()
        self.history: list[Change] = []
        self.compacted = 0  # the oldest revision that clients may still ask for
        self.watchers: set[Watcher] = set()

    def put(self, stored: Stored) -> None:
        previous = self.objects.get(stored.key)
        self.objects[stored.key] = stored
        self._record(Change(stored.revision, "MODIFIED" if previous else "ADDED", stored, previous))

    def remove(self, key: str, revision: int) -> None:
        last = self.objects.pop(key)
        self._record(Change(revision, "DELETED", last, last))

    def changes_after(self, revision: int) -> list[Change]:
        return self.history[bisect_right(self.history, revision, key=lambda c: c.revision) :]

    def scan(self, revision: int, namespace: str = "", after: str = "") -> Iterator[Stored]:
        """The objects as of a revision, in key order. Consume it before the next write."""
        low, high = _range(namespace, after)
        undone = self._undo(revision, low, high)
        keys = self.objects.irange(low, high, inclusive=(False, False))
        unchanged = (self.objects[key] for key in keys if key not in undone)
        restored = (stored for _, stored in sorted(undone.items()) if stored)
        return heapq.merge(unchanged, restored, key=lambda stored: stored.key)

    def count(self, revision: int, namespace: str = "", after: str = "") -> int:
        """How many objects `scan` would give, without visiting them: every page reports this."""
        low, high = _range(namespace, after)
        count = self.objects.bisect_left(high) - self.objects.bisect_right(low)
        for key, stored in self._undo(revision, low, high).items():
            count += (stored is not None) - (key in self.objects)
        return count

    def _undo(self, revision: int, low: str, high: str) -> dict[str, Stored | None]:
        """What each key in the range that has changed since a revision held at that revision."""
        changes = reversed(self.changes_after(revision))
        return {change.key: change.previous for change in changes if low < change.key < high}

    def _record(self, change: Change) -> None:
        self.history.append(change)
        for watcher in self.watchers:
            watcher.notify(change)


def _range(namespace: str, after: str) -> tuple[str, str]:
    """Exclusive bounds on the keys of a namespace, or of all, that follow `after`."""
    prefix = f"{namespace}/" if namespace else ""
    return max(prefix, after), prefix + "\U0010ffff"
