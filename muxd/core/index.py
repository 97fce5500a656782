"""Finds the lanes that a change may concern, without asking every lane."""

from collections.abc import Iterator
from typing import Protocol

from muxd.core.log import Change

Term = tuple[str, str]


class Listener(Protocol):
    @property
    def term(self) -> Term | None:
        """A field and the value that every object it wants has there."""

    def offer(self, change: Change) -> None: ...

    def restart(self) -> None:
        """The source has begun a new epoch."""


class LaneIndex:
    def __init__(self) -> None:
        self._unindexed: set[Listener] = set()
        self._by_field: dict[str, dict[str, set[Listener]]] = {}

    def __iter__(self) -> Iterator[Listener]:
        yield from self._unindexed
        for by_value in self._by_field.values():
            for lanes in by_value.values():
                yield from lanes

    def add(self, lane: Listener) -> None:
        if lane.term is None:
            self._unindexed.add(lane)
        else:
            field, value = lane.term
            self._by_field.setdefault(field, {}).setdefault(value, set()).add(lane)

    def remove(self, lane: Listener) -> None:
        if lane.term is None:
            self._unindexed.remove(lane)
            return
        field, value = lane.term
        by_value = self._by_field[field]
        by_value[value].remove(lane)
        if not by_value[value]:
            del by_value[value]
        if not by_value:
            del self._by_field[field]

    def offer(self, change: Change) -> None:
        for lane in self._unindexed:
            lane.offer(change)
        for field, by_value in self._by_field.items():
            value = change.record.field(field)
            for lane in by_value.get(value, ()):
                lane.offer(change)
            if change.previous and (old := change.previous.field(field)) != value:
                for lane in by_value.get(old, ()):
                    lane.offer(change)

    def restart(self) -> None:
        for lane in self:
            lane.restart()
