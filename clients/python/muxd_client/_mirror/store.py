"""A mirror's objects, and views of them that do not move.

There is one copy of the objects. A view reads through to it, and keeps the earlier state of just
those objects that have changed since. So taking a view copies nothing, and never blocks updates.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from muxd_client._events import EventType
from muxd_client._mirror.indexes import Index, Postings
from muxd_client._results import Key, Object

_BY_KEY = attrgetter("namespace", "name")


class Change(NamedTuple):
    type: EventType  # ADDED, MODIFIED or DELETED.
    object: Object  # On DELETED, its last known state.
    previous: Object | None  # What the mirror held until now.

    @property
    def key(self) -> Key:
        return self.object.key


@dataclass(slots=True)
class Write:
    object: Object
    deleted: bool


class Store:
    def __init__(self, indexes: Mapping[str, Index]) -> None:
        self.lock = threading.RLock()
        self.revision = 0
        self.names: dict[str, str] = {}  # Each accepted spelling of a resource, to its name.
        self.tables: defaultdict[str, dict[Key, Object]] = defaultdict(dict)
        self.indexes = {name: Postings(name, index) for name, index in indexes.items()}
        self.sightings = 0  # How many of its past states anyone has viewed.
        self._views: weakref.WeakSet[View] = weakref.WeakSet()
        self._latest: View | None = None

    def view(self) -> View:
        with self.lock:
            if self._latest is None:
                self._latest = View(self)
                self._views.add(self._latest)
            return self._latest

    def objects(self) -> list[Object]:
        return [item for table in self.tables.values() for item in table.values()]

    def commit(self, writes: Iterable[Write], revision: int) -> list[Change]:
        """Readers see all of the writes or none."""
        changes: list[Change] = []
        with self.lock:
            self.sightings += self._latest is not None
            self._latest = None
            views = list(self._views)
            for write in writes:
                item, deleted = write.object, write.deleted
                key, table = item.key, self.tables[item.resource]
                old, new = table.get(key), None if deleted else item
                if new:
                    table[key] = new
                elif old:
                    del table[key]
                changes += _changes(old, item, deleted)
                for view in views:
                    view._preserve(key, old, new)
                for index in self.indexes.values():
                    if self.names[index.resource] == key.resource:
                        index.update(key, new)
            self.revision = revision
        return changes


def _changes(old: Object | None, item: Object, deleted: bool) -> tuple[Change, ...]:
    if deleted:
        return (Change(EventType.DELETED, item, old),) if old else ()
    if old is None:
        return (Change(EventType.ADDED, item, None),)
    if old.uid != item.uid:
        return Change(EventType.DELETED, old, old), Change(EventType.ADDED, item, None)
    return (Change(EventType.MODIFIED, item, old),)


class View:
    """Every mirrored resource as of `revision`, for as long as you keep it.

    A resource is spelled as it was selected, or as in a `Key`. Any other raises `KeyError`.
    """

    def __init__(self, store: Store) -> None:
        self.revision = store.revision
        self._store = store
        self._earlier: dict[Key, Object | None] = {}

    def get(self, resource: str, namespace: str, name: str) -> Object | None:
        """Takes a `Key` as `get(*key)`. A cluster-scoped object's namespace is empty."""
        key = Key(self._resolve(resource), namespace, name)
        with self._store.lock:
            return self._earlier.get(key, self._store.tables[key.resource].get(key))

    def list(self, resource: str, namespace: str | None = None) -> tuple[Object, ...]:
        """Sorted by namespace and name."""
        resource = self._resolve(resource)
        with self._store.lock:
            found = self._unchanged(resource, self._store.tables[resource])
            found += self._changed(resource)
        return _sorted(item for item in found if namespace in (None, item.namespace))

    def lookup(self, index: str, term: Hashable) -> tuple[Object, ...]:
        """The objects that an index files under a term, sorted by namespace and name."""
        postings = self._store.indexes[index]
        resource = self._resolve(postings.resource)
        with self._store.lock:
            found = self._unchanged(resource, postings.keys(term))
            changed = self._changed(resource)
        return _sorted((*found, *(item for item in changed if term in postings.terms_of(item))))

    def _unchanged(self, resource: str, keys: Iterable[Key]) -> tuple[Object, ...]:
        table = self._store.tables[resource]
        return tuple(table[key] for key in keys if key not in self._earlier)

    def _changed(self, resource: str) -> tuple[Object, ...]:
        return tuple(item for item in self._earlier.values() if item and item.resource == resource)

    def _preserve(self, key: Key, old: Object | None, new: Object | None) -> None:
        # An object that came and went needs no entry, or an old view would grow with the churn.
        if self._earlier.setdefault(key, old) is None and new is None:
            del self._earlier[key]

    def _resolve(self, resource: str) -> str:
        if resource not in self._store.names:
            raise KeyError(f"{resource} is not mirrored")
        return self._store.names[resource]


def _sorted(objects: Iterable[Object]) -> tuple[Object, ...]:
    return tuple(sorted(objects, key=_BY_KEY))
