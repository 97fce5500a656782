"""Finds the lanes that a change may concern, without asking every lane."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from muxd.core.cache import Change

if TYPE_CHECKING:
    from muxd.core.lane import Lane

Term = tuple[str, str]  # A field, and the value that every object of a lane has there.


class LaneIndex:
    def __init__(self) -> None:
        self._unindexed: dict[Lane, None] = {}  # Not sets, so that a seed replays exactly.
        self._by_field: dict[str, dict[str, dict[Lane, None]]] = {}

    def __iter__(self) -> Iterator["Lane"]:
        yield from self._unindexed
        for by_value in self._by_field.values():
            for lanes in by_value.values():
                yield from lanes

    def add(self, lane: "Lane") -> None:
        if lane.term is None:
            self._unindexed[lane] = None
        else:
            field, value = lane.term
            self._by_field.setdefault(field, {}).setdefault(value, {})[lane] = None

    def remove(self, lane: "Lane") -> None:
        if lane.term is None:
            del self._unindexed[lane]
            return
        field, value = lane.term
        by_value = self._by_field[field]
        del by_value[value][lane]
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
