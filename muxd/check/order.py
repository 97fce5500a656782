"""The check that resourceVersions never fall within a watch."""

from collections.abc import Iterator

from muxd.check.answers import Event, Watch, revision_of
from muxd.check.evidence import Evidence
from muxd.check.report import Verdict, count, failed, passed, skipped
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
                return failed(_cause(event, highest, evidence), seen)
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


def _cause(late: Event, highest: Event | None, evidence: Evidence) -> str:
    key = late.item.key
    states = [listing.items[key] for listing in evidence.lists if key in listing.items]
    for watch in evidence.watches:
        states += [event.item for event in watch.by_key.get(key, ()) if event.type != "DELETED"]
    if late.type == "DELETED" and any(item.version == late.item.version for item in states):
        return "a deletion carries the object's old resourceVersion, and so is out of order"
    if highest is None:
        return "an event is out of order: it is older than the start of its watch"
    if highest.type == "BOOKMARK":
        return "a bookmark overtakes an event, as when several watches are merged by arrival"
    return "events are out of order, as when several watches are merged by arrival"
