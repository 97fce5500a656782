"""How many tasks the loop has. `asyncio.all_tasks` would visit each, in one step."""

import asyncio
from typing import Any


class Census:
    """The loop's task factory."""

    def __init__(self) -> None:
        self.unfinished = 0
        for task in asyncio.all_tasks():
            self._count(task)

    @classmethod
    def of_loop(cls) -> "Census":
        loop = asyncio.get_running_loop()
        if not isinstance(census := loop.get_task_factory(), cls):
            loop.set_task_factory(census := cls())
        return census

    def __call__(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
    ) -> asyncio.Task[Any]:
        self._count(task := asyncio.Task(coroutine, loop=loop, **options))
        return task

    def _count(self, task: asyncio.Task[Any]) -> None:
        self.unfinished += 1
        task.add_done_callback(self._finished)

    def _finished(self, _: object) -> None:
        self.unfinished -= 1
