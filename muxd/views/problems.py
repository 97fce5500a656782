"""The primaries whose outputs are not what their builds meant."""

from collections.abc import Callable
from itertools import chain, islice

from sortedcontainers import SortedList

from muxd.api.work import BigDict, Work


class Problems:
    def __init__(self, tell: Callable[[str, str], None]) -> None:
        """`tell` gets each one once, when it arises."""
        self._tell = tell
        self._errors = BigDict[str, str]()
        self._conflicts = BigDict[str, str]()
        self._primaries = SortedList[str]()

    def __len__(self) -> int:
        return len(self._primaries)

    def first(self, count: int) -> list[tuple[str, str]]:
        primaries = islice(self._primaries, count)
        return [(key, self._errors.get(key) or self._conflicts[key]) for key in primaries]

    def set_error(self, primary: str, why: str) -> None:
        """Why its outputs come from on_error, or empty."""
        self._set(self._errors, primary, why)

    def set_conflicts(self, conflicts: dict[str, str]) -> Work[None]:
        for primary in chain(list(self._conflicts), conflicts):
            self._set(self._conflicts, primary, conflicts.get(primary, ""))
            yield

    def _set(self, problems: dict[str, str], primary: str, why: str) -> None:
        if why == problems.get(primary, ""):
            return
        self._primaries.discard(primary)
        if why:
            problems[primary] = why
            self._tell(primary, why)
        else:
            del problems[primary]
        if primary in self._errors or primary in self._conflicts:
            self._primaries.add(primary)
