"""Waiting on a condition, in place of sleeping and hoping."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any


async def until(predicate: Callable[[], Any], timeout: float = 20, what: str | None = None) -> Any:
    """Poll a plain or async predicate until it returns something true, and return that."""
    __tracebackhide__ = True
    last = "never returned"
    try:
        async with asyncio.timeout(timeout) as deadline:
            while True:
                result = predicate()
                if inspect.isawaitable(result):
                    result = await result
                if result:
                    return result
                last = f"last returned {result!r}"
                await asyncio.sleep(0.01)
    except TimeoutError:
        if not deadline.expired():
            raise  # The predicate's own.
    raise AssertionError(f"waited {timeout:g} s for {what or _source(predicate)}, which {last}")


def _source(predicate: Callable[[], Any]) -> str:
    try:
        return f"`{inspect.getsource(predicate).strip()}`"
    except (OSError, TypeError):
        return repr(predicate)
