"""The check of a deletion across a resume. It relies neither on lists nor on order."""

from muxd.check.answers import Event, Item, Watch
from muxd.check.attempts import Deletion, is_telling
from muxd.check.evidence import Evidence
from muxd.check.report import Verdict, failed, passed, skipped, unclear

_UNUSABLE = "a deletion's resourceVersion is no place to resume from"


def resumed_deletions(evidence: Evidence) -> Verdict:
    deletion = evidence.deletion
    item, witness = deletion.item, deletion.witness
    if deletion.obstacle or item is None or witness is None:
        return skipped(f"no deletion could be followed: {deletion.obstacle}")
    for watch in deletion.resumes:
        if watch.is_open and not deletion.told(watch):
            seen = f"{item.key} was read at {item.version} and deleted, but {watch} never said so"
            return _why_untold(deletion, witness, seen)
        if watch.status != 410 and _is_refused(watch):
            cause = "a resume from before a deletion is refused, and not with 410"
            return failed(cause, f"{watch}: {watch.refusal}")
    for watch in (witness, *deletion.resumes):
        if (event := deletion.told(watch)) and (fault := _unusable(deletion, item, watch, event)):
            return fault

    if event := next(filter(None, map(deletion.told, deletion.resumes)), None):
        onward = deletion.onward.get(event.item.version)
        went_on = onward is not None and deletion.sequel in onward.by_key
        then = ", and one from there got the next change" if went_on else ""
        return passed(f"a watch from {item.version} got {event}{then}")
    if all(watch.status == 410 for watch in deletion.resumes):
        return passed(f"a watch from {item.version} got 410, so its client lists again")
    return skipped(f"the resumed watch did not last: {deletion.resumes[-1].refusal or 'no answer'}")


def _why_untold(deletion: Deletion, witness: Watch, seen: str) -> Verdict:
    symptom, late = "a resumed watch leaves out deletions", deletion.resumes[-1]
    if deletion.told(late):
        return failed(f"{symptom}, when nothing has changed after them", seen)
    if deletion.told(witness):
        if late.is_open and deletion.sequel not in late.by_key:
            return failed("a resumed watch sends nothing from before it opened", seen)
        return failed(symptom, seen)
    if deletion.sequel in witness.by_key:
        return failed("a watch leaves out deletions", seen)
    return unclear(symptom, "an open watch does too", seen)


def _unusable(deletion: Deletion, item: Item, watch: Watch, event: Event) -> Verdict | None:
    """What befalls a client that is disconnected just after this event."""
    stamp, earlier = event.item, watch.events[: watch.events.index(event)]
    seen = f"{watch} sent {event}"
    if stamp.version in ("", "0"):
        return failed("a deletion has no resourceVersion", seen)
    old = {item.version, *(e.item.version for e in earlier if e.item.key == item.key)}
    if stamp.version in old or 0 < stamp.revision < item.revision:
        return failed("a deletion carries the object's old resourceVersion", seen)
    if (onward := deletion.onward.get(stamp.version)) is None:
        return None
    if onward.status != 410 and _is_refused(onward):
        return failed(f"{_UNUSABLE}: it is refused", f"{seen}, but {onward}: {onward.refusal}")
    is_owed = all(e.item.key != deletion.sequel for e in earlier)
    # Unless another resume did get the next change, the fault is not in this version.
    is_replayed = deletion.sequel in deletion.resumes[-1].by_key
    if is_owed and is_replayed and onward.is_open and deletion.sequel not in onward.by_key:
        seen += f", but {onward} never sent {deletion.sequel}, which was created next"
        return failed(f"{_UNUSABLE}: it lies beyond later changes", seen)
    return None


def _is_refused(watch: Watch) -> bool:
    return bool(watch.refusal and watch.error and is_telling(watch.error))
