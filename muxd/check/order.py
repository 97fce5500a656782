"""The check that resourceVersions never fall within a watch."""

from collections.abc import Iterator

from muxd.check.answers import Event, Watch, revision_of
from muxd.check.evidence import Evidence
from muxd.check.report import Verdict, count, failed, passed, skipped, unclear
from muxd.check.shapes import answered_from_state, opening_state, repeats


def order(evidence: Evidence) -> Verdict:
    if not (evidence.first and evidence.first.revision):
        return skipped("the resourceVersions are not numbers, so they have no order")
    compared: set[tuple[str, str]] = set()
    for watch, floor, events in _streams(evidence):
        highest: Event | None = None
        for event in filter(lambda event: event.item.revision, events):
            # Equal is no fault: Events that expire together share a revision.
            if event.type != "BOOKMARK" and event.item.revision < floor:
                seen = (
                    f"{watch} sent {highest}, then {event}" if highest else f"{watch} sent {event}"
                )
                return _why(event, highest, seen, evidence)
            if event.item.revision >= floor:
                floor, highest = event.item.revision, event
        if len(changes := [event for event in events if event.type != "BOOKMARK"]) > 1:
            compared |= {(event.item.key, event.item.version) for event in changes}
    if not compared:
        return skipped(f"no watch had two changes to compare; {evidence.hint}")
    return passed(f"{count(len(compared), 'change')} came in order on every watch")


def _streams(evidence: Evidence) -> Iterator[tuple[Watch, int, list[Event]]]:
    """Each watch's changes and where they start. A state has no order, even a misplaced one."""
    sends_states = any(map(repeats, evidence.resumes)) or answered_from_state(evidence)
    for resume in evidence.resumes:
        watch = resume.watch
        if sends_states:
            yield watch, 0, watch.changes[len(opening_state(resume)) :]
        else:
            yield watch, revision_of(watch.start), watch.events
    for watch in evidence.watch_lists:
        if end := watch.end_bookmark:
            yield watch, 0, watch.events[watch.events.index(end) :]


def _why(late: Event, highest: Event | None, seen: str, evidence: Evidence) -> Verdict:
    key = late.item.key
    states = [listing.items[key] for listing in evidence.lists if key in listing.items]
    for watch in evidence.watches:
        states += [event.item for event in watch.by_key.get(key, ()) if event.type != "DELETED"]
    if late.type == "DELETED" and any(item.version == late.item.version for item in states):
        cause = "a deletion carries the object's old resourceVersion, and so is out of order"
        return failed(cause, seen, "resumed-deletions")
    if highest is None:
        whether = "the watch began too early, or the event has the wrong resourceVersion"
        return unclear("an event is older than the start of its watch", whether, seen)
    if highest.type == "BOOKMARK":
        whether = "watches are merged by arrival, or the bookmark has the wrong resourceVersion"
        return unclear("a bookmark overtakes an event", whether, seen)
    whether = "watches are merged by arrival, or the events of one are reordered or misnumbered"
    return unclear("events are out of order", whether, seen)
