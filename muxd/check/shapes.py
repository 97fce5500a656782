"""Tells apart what a server may send to a resuming client in place of the changes it missed."""

from itertools import pairwise

from muxd.check.answers import Event, revision_of
from muxd.check.evidence import Evidence, Resume


def repeats(resume: Resume) -> list[Event]:
    """The events that only say what was already so at the watch's start."""
    start, base = revision_of(resume.watch.start), resume.base or {}
    found = []
    for key, (event, *_) in resume.watch.by_key.items():
        item, known = event.item, base.get(key)
        is_known = known is not None and known.content == item.content
        if known and known.version == resume.watch.start and item.revision > start:
            continue  # The answer to a write may be stamped a little lower than its event.
        if event.type == "ADDED":
            if is_known or 0 < item.revision <= start:
                found.append(event)
        elif event.type == "MODIFIED" and item == known:
            found.append(event)
    # The very last event once more does no harm.
    return found if any(event.item.version != resume.watch.start for event in found) else []


def opening_state(resume: Resume) -> list[Event]:
    """As many of its first events as could be a state: one for each object, and no deletion."""
    state: dict[str, Event] = {}
    for event in resume.watch.changes:
        if event.type == "DELETED" or state.setdefault(event.item.key, event) is not event:
            break
    return list(state.values())


def answered_from_state(evidence: Evidence) -> Resume | None:
    """A resume that got the current objects, out of order, from a server that has no history.

    Merged streams are out of order too, but they replay deletions and earlier states. Where there
    were none to replay, only the list's own order within a namespace gives a state away.
    """
    resumes = evidence.resumed("list", "event", "past")
    if any(map(_shows_history, resumes)):
        return None
    had_history = evidence.live is not None and _shows_history(evidence.live)
    for resume in resumes:
        items = [event.item for event in opening_state(resume)]
        falls = [(a, b) for a, b in pairwise(items) if b.revision < a.revision]
        if falls and had_history:
            return resume
        listed = resume.target.items if resume.target else {}
        places = {key: place for place, key in enumerate(listed)}
        order = [places[item.key] for item in items if item.key in places]
        if order == sorted(order) and any(a.namespace == b.namespace for a, b in falls):
            return resume
    return None


def folds_history(evidence: Evidence) -> bool:
    """Whether resumes got only each object's last state, where the open watch had got them all."""
    resumes, live = evidence.resumed("list", "event", "past"), evidence.live
    if live is None or any(map(_shows_history, resumes)):
        return False
    return any(
        resume.watch.start == live.watch.start
        and sum(0 < e.item.revision <= resume.target.revision for e in events) > 1
        and key in resume.watch.by_key
        for resume in resumes
        if resume.target
        for key, events in live.watch.by_key.items()
    )


def replays_from_before(resume: Resume) -> bool:
    """Whether it sent history from before its start, as opposed to a state."""
    start = revision_of(resume.watch.start)
    return any(
        (event.type == "DELETED" or earlier) and 0 < event.item.revision < start
        for events in resume.watch.by_key.values()
        for earlier, event in enumerate(events)
    )


def replays(resume: Resume) -> bool:
    """Whether it sent anything that had happened before it was opened."""
    target = resume.target
    return target is not None and any(
        0 < event.item.revision <= target.revision
        or (key in target.items and target.items[key].version == event.item.version)
        for key, events in resume.watch.by_key.items()
        for event in events
    )


def _shows_history(resume: Resume) -> bool:
    target = resume.target
    return target is not None and any(
        event.type == "DELETED" or earlier
        for events in resume.watch.by_key.values()
        for earlier, event in enumerate(events)
        if 0 < event.item.revision <= target.revision
    )
