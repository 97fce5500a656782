"""Finds the lanes that a change may concern, without asking every lane."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from muxd.api.record import Record
from muxd.api.work import Work
from muxd.core.cache import Change, Log
from muxd.core.terms import Term

if TYPE_CHECKING:
    from muxd.core.lane import Lane

# A change is offered to this many lanes on arrival. No index can tell `shard!=1` from `shard!=2`,
# and a crowd of those must not hold up the source.
_AT_ONCE = 16
_CHANGES_AT_ONCE = 16


class Group:
    """The lanes under one entry of the index."""

    __slots__ = ("backlog", "lanes", "missed")

    def __init__(self) -> None:
        self.lanes: dict[Lane, None] = {}  # Not a set, so that a seed replays exactly.
        self.backlog: deque[Change] | None = None  # Changes that not all have been offered yet.
        self.missed = 0  # Up to this revision, some left the log before their turn.


_ByValue = dict[str | None, Group]


class LaneIndex:
    def __init__(self, log: Log, on_backlog: Callable[[], None]) -> None:
        """After `on_backlog`, someone must do the work of `catch_up`."""
        self._log, self._on_backlog = log, on_backlog
        self._lanes: dict[Lane, None] = {}
        self._unfiltered, self._unindexed = Group(), Group()
        self._by_field: dict[str, _ByValue] = {}
        self._by_label: dict[str, _ByValue] = {}
        self._behind: deque[Group] = deque()

    def __iter__(self) -> Iterator["Lane"]:
        return iter(self._lanes)

    def add(self, lane: "Lane", terms: list[Term]) -> tuple[Term | None, list[Group]]:
        """Under the term that the fewest others share: in `app=shop,shard=7`, the second."""
        self._lanes[lane] = None
        if term := min(terms, key=self._crowd) if len(terms) > 1 else next(iter(terms), None):
            by_value = self._dimensions(term).setdefault(term.dimension.name, {})
            groups = [by_value.setdefault(value, Group()) for value in term.values]
        else:
            groups = [self._unindexed if lane.is_selective else self._unfiltered]
        for group in groups:
            group.lanes[lane] = None
        return term, groups

    def remove(self, lane: "Lane", term: Term | None, groups: list[Group]) -> None:
        del self._lanes[lane]
        for group in groups:
            del group.lanes[lane]
        if term:
            by_value = self._dimensions(term)[term.dimension.name]
            for value in term.values:
                if not by_value[value].lanes:
                    del by_value[value]
            if not by_value:
                del self._dimensions(term)[term.dimension.name]

    def offer(self, change: Change) -> None:
        if not self._lanes:
            return
        groups: dict[Group | None, None] = {self._unfiltered: None, self._unindexed: None}
        if self._by_field or self._by_label:
            self._find(change.record, groups)
            if change.previous:
                self._find(change.previous, groups)
        room = _AT_ONCE
        for group in groups:
            if not (group and group.lanes):
                continue
            if group.backlog is None and len(group.lanes) <= room:
                room -= len(group.lanes)
                for lane in group.lanes:
                    lane.offer(change)
            else:
                self._put_off(group, change)

    def restart(self) -> None:
        for group in self._behind:
            group.backlog = None
        for lane in self._lanes:
            lane.restart()

    def catch_up(self) -> Work[None]:
        while self._behind:
            group = self._behind[0]
            if backlog := group.backlog:
                changes, missed = list(islice(backlog, _CHANGES_AT_ONCE)), group.missed
                for lane in list(group.lanes):
                    if lane in group.lanes and group.backlog is backlog:
                        lane.offer_late(changes, missed)
                    yield
                for change in changes:
                    if backlog and backlog[0] is change:
                        backlog.popleft()
                if group.backlog is backlog and not backlog:
                    group.backlog = None
            self._behind.popleft()
            if backlog and group.backlog is backlog:
                self._behind.append(group)

    def _put_off(self, group: Group, change: Change) -> None:
        if group.backlog is None:
            group.backlog, group.missed = deque(), 0
            self._behind.append(group)
            self._on_backlog()
        group.backlog.append(change)
        while group.backlog[0].revision <= self._log.start:
            group.missed = group.backlog.popleft().revision

    def _find(self, record: Record, groups: dict[Group | None, None]) -> None:
        for path, by_value in self._by_field.items():
            groups[by_value.get(record.field(path))] = None
        for key in record.labels if self._by_label else ():
            if of_key := self._by_label.get(key):
                groups[of_key.get(record.labels[key])] = groups[of_key.get(None)] = None

    def _dimensions(self, term: Term) -> dict[str, _ByValue]:
        return self._by_label if term.dimension.is_label else self._by_field

    def _crowd(self, term: Term) -> int:
        by_value = self._dimensions(term).get(term.dimension.name, {})
        return sum(len(by_value[value].lanes) for value in term.values if value in by_value)
