"""Timers that need not be exact, for an eighth of the memory. Every idle watcher has one."""

import asyncio
import math
from collections.abc import Callable

_SLOTS_PER_SECOND = 10

Slot = dict[Callable[[], None], None]


class Alarms:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._slots: dict[int, Slot] = {}

    def add(self, delay: float, callback: Callable[[], None]) -> Slot:
        """Call back a little after a delay, unless the callback is removed from its slot."""
        number = math.ceil((self._loop.time() + delay) * _SLOTS_PER_SECOND)
        if number not in self._slots:
            self._slots[number] = {}
            self._loop.call_at(number / _SLOTS_PER_SECOND, self._ring, number)
        self._slots[number][callback] = None
        return self._slots[number]

    def _ring(self, number: int) -> None:
        slot = self._slots.pop(number)
        while slot:
            slot.popitem()[0]()
