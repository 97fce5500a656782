"""The opening of a watch-list: a whole state as ADDED events, then a marked bookmark."""

import asyncio
from collections.abc import Callable

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.upstream import Bookmark, Frame, UpstreamError
from muxd.kube.collection import Watch

# Some servers accept a watch-list and never mark its end. One that is really sending a large
# state earns more time with each object; a trickle of new objects does not keep up.
_PATIENCE = 5.0
_PATIENCE_PER_OBJECT = 0.005


async def read_initial_state(
    watch: Watch, count: Callable[[Record], Record]
) -> tuple[list[Record], int, list[Frame]]:
    """The objects, their revision, and any later frames that came in the same read."""
    records: list[Record] = []
    clock = asyncio.get_running_loop().time
    deadline = clock() + _PATIENCE
    while True:
        try:
            async with asyncio.timeout_at(deadline):
                frames = await watch.read()
        except TimeoutError:
            frames = []
        for index, frame in enumerate(frames):
            if isinstance(frame, UpstreamError):
                raise frame
            if isinstance(frame, Bookmark):
                if frame.ends_initial_events:
                    return records, frame.revision, frames[index + 1 :]
            elif frame[0] is EventType.ADDED:
                records.append(count(frame[1]))
            else:
                raise UpstreamError("the watch-list sent changes before the end of its state")
        if not frames:
            raise UpstreamError("the watch-list did not mark the end of its state")
        deadline = min(deadline + len(frames) * _PATIENCE_PER_OBJECT, clock() + _PATIENCE)
