"""Lanes' objects at a revision, and the batches that they are sent in."""

from collections.abc import Callable, Generator, Mapping

from muxd.api.events import EventType
from muxd.api.record import Record
from muxd.api.work import Work
from muxd.core.cursor import Places
from muxd.core.feed import BATCH_BYTES, EVENT_BYTES, Batch, ObjectEvent
from muxd.core.lane import Lane
from muxd.core.moment import Moment

# In a batch. Each is encoded in one step, and tiny objects cost as much as any.
_FEW_OBJECTS, _MOST_OBJECTS = 128, 512

Selected = list[tuple[Lane, list[Record]]]


def moments(revisions: Mapping[Lane, int]) -> dict[Lane, Moment]:
    """Lanes of one source at one revision share theirs."""
    wanted = dict.fromkeys((lane.source, revision) for lane, revision in revisions.items())
    taken = {(source, revision): source.cache.at(revision) for source, revision in wanted}
    return {lane: taken[lane.source, revision] for lane, revision in revisions.items()}


def select(
    lanes: list[Lane], revision: int, stopwatch: Callable[[], Callable[[], bool]]
) -> Generator[Batch, None, Selected]:
    """Takes all references first, so that a slow subscriber keeps no later changes alive.

    The batches are empty, and only pauses.
    """
    found: Selected = []
    overdue = stopwatch()
    for _ in _select(lanes, revision, found):
        if overdue():
            yield Batch([])
            overdue = stopwatch()
    if sum(len(records) for _, records in found) > _FEW_OBJECTS:
        yield Batch([])  # A large batch takes a step of its own to make and encode.
    return found


def batches(found: Selected, before: Places | None) -> Generator[Batch, None, Batch]:
    """Returns the last, for the caller to end."""
    batch, size = Batch([], before=before), 0
    for lane, records in found:
        for record in records:
            if size >= BATCH_BYTES or len(batch.events) == _MOST_OBJECTS:
                yield batch
                batch, size = Batch([]), 0
            batch.events.append(ObjectEvent(EventType.ADDED, lane, record))
            size += EVENT_BYTES + len(record.body)
    return batch


def _select(lanes: list[Lane], revision: int, found: Selected) -> Work[None]:
    taken = moments(dict.fromkeys(lanes, revision))
    for lane in lanes:
        found.append((lane, (yield from lane.select(taken[lane]))))
