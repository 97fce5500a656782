"""An asyncio.Event for one waiter, at a tenth of the size. There are two for every watcher."""

import asyncio


class Flag:
    __slots__ = ("_raised", "_waiter")

    def __init__(self) -> None:
        self._raised = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._raised = True
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def clear(self) -> None:
        self._raised = False

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        if self._raised:
            self._waiter.set_result(None)
        return self._waiter
