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


def _shows_history(resume: Resume) -> bool:
    target = resume.target
    return target is not None and any(
        event.type == "DELETED" or earlier
        for events in resume.watch.by_key.values()
        for earlier, event in enumerate(events)
        if 0 < event.item.revision <= target.revision
    )
