"""The checks of watches that start from a resourceVersion."""

from muxd.check.answers import Event, revision_of
from muxd.check.debts import account, is_overdue
from muxd.check.evidence import Evidence, Origin, Resume
from muxd.check.probe import is_busy
from muxd.check.report import Verdict, count, failed, passed, skipped, unclear
from muxd.check.shapes import (
    answered_from_state,
    folds_history,
    repeats,
    replays,
    replays_from_before,
)

_IGNORES = "the server ignores the resourceVersion on resume"
_FROM_STATE = "a resume is answered from current state, which has no deletions"
_DELETIONS = ("deletions", "resumed-deletions")
_RECENT: dict[Origin, str] = {
    "fresh": "a list that had just returned",
    "list": "a list some seconds old",
    "event": "an event some seconds old",
}


def accepted(evidence: Evidence) -> Verdict:
    """Any one refusal may be a compaction. A server that keeps no history refuses them all."""
    earliest = (evidence.initial[0], evidence.watch_lists[0])
    for origin, source in _RECENT.items():
        tries = evidence.resumed(origin)
        if len(tries) > 1 and all(map(_is_refused, tries)):
            seen = f"all {len(tries)} watches from {source} were refused: {tries[0].watch.refusal}"
            cause = "the server refuses every resume"
            if any(resume.watch.accepted for resume in evidence.resumed("fresh")):
                cause += " but from its current resourceVersion: it keeps no history"
            return failed(cause, seen, "resumed-deletions")
        if any(watch.accepted and watch.ended for watch in earliest):
            break  # The server may have restarted, or lost its history, since the run began.
    current = evidence.last.version if evidence.last else ""
    older = {r.watch.start for r in evidence.resumes if r.watch.accepted} - {current}
    if current and older:
        return passed(f"watches opened from {count(len(older), 'earlier resourceVersion')}")
    return skipped(f"no recent resourceVersion but the current could be tried; {evidence.hint}")


def position(evidence: Evidence) -> Verdict:
    for resume in evidence.resumes:
        if again := repeats(resume):
            return _why_repeated(resume, again, evidence)

    resumes = evidence.resumed("past", "list", "event")
    accounts = [account(resume) for resume in resumes]
    paid = sum(a.changes_paid for a in accounts)
    lost_anyway = _lost_live(evidence)
    for resume, owed in zip(resumes, accounts, strict=True):
        lost = [item for item in owed.changes_owed if item.key not in lost_anyway]
        if lost and is_overdue(resume, evidence) and not _is_dead(evidence):
            seen = (
                f"{resume.watch} was accepted, but never sent {lost[0].key} at {lost[0].version} "
                f"({count(len(lost), 'changed object')} missing)"
            )
            if any(map(replays, resumes)):
                return failed("a resumed watch leaves out some changes", seen)
            if any(other.watch.by_key for other in evidence.resumes):
                return failed(f"{_IGNORES}, and starts from now", seen, *_DELETIONS)
            whether = "it starts from now, or sends no changes at all"
            return unclear("a resumed watch is silent", whether, seen, *_DELETIONS)
    exact = sum(bool(a.changes_paid) and not a.changes_owed for a in accounts)
    if exact and any(map(replays, resumes)):
        return passed(f"{count(exact, 'resumed watch')} caught up on {count(paid, 'change')}")
    if any(a.changes_owed for a in accounts):
        return skipped("the watches, or the run, ended before they had caught up")
    return skipped(f"no change lay within the server's history; {evidence.hint}")


def deletions(evidence: Evidence) -> Verdict:
    resumes = evidence.resumed("list", "event", "past")
    for resume in (*evidence.resumed("fresh"), *resumes):
        owed = account(resume).deletions_owed
        if owed and is_overdue(resume, evidence) and resume.target:
            seen = (
                f"{owed[0].key} existed at {owed[0].version} and is gone from the list at "
                f"{resume.target.version}, but {resume.watch} never sent DELETED for it"
            )
            return _why_kept(resume, seen, evidence)
    if stateless := answered_from_state(evidence):
        seen = (
            f"{stateless.watch} began with objects as they are now, not sorted by revision, "
            "and no watch replayed a deletion or an earlier state"
        )
        return failed(_FROM_STATE, seen, "resumed-deletions")
    if told := sum(bool(account(resume).deletions_paid) for resume in resumes):
        return passed(f"{count(told, 'resumed watch')} reported deletions from the gap")
    return skipped(f"no deletion is known to lie within the server's history; {evidence.hint}")


def changes(evidence: Evidence) -> Verdict:
    if (live := evidence.live) is None or not live.watch.accepted:
        return skipped("no watch could be opened from the first list")
    owed = account(live)
    if owed.changes_owed and is_overdue(live, evidence):
        lost = owed.changes_owed[0]
        seen = (
            f"{lost.key} is listed at {lost.version}, but {live.watch}, open throughout, sent "
            f"{count(len(live.watch.changes), 'change')} and never that one"
        )
        if _is_dead(evidence):
            cause = "an open watch loses changes: one from a resourceVersion sends none at all"
            return failed(cause, seen, *_DELETIONS)
        return failed("an open watch loses changes", seen)
    if owed.changes_owed:
        return skipped("the watch, or the run, ended before it had caught up")
    if paid := owed.changes_paid + owed.deletions_paid:
        return passed(f"an open watch followed {count(paid, 'object')} that changed between lists")
    return skipped(f"nothing changed during the run; {evidence.hint}")


def _why_repeated(resume: Resume, again: list[Event], evidence: Evidence) -> Verdict:
    size = count(len(again), "object")
    seen = f"{resume.watch} sent {size} that had not changed since, such as {again[0]}"
    start, base = revision_of(resume.watch.start), resume.base or {}
    if start and all(e.item == base.get(e.item.key) and e.item.revision > start for e in again):
        return failed("a list's resourceVersion is older than the objects in it", seen)
    if any(map(replays_from_before, evidence.resumes)):
        cause = "a resumed watch starts over from an earlier point of the history"
        return failed(cause, seen, "order")
    watch_list = evidence.watch_lists[-1]
    if watch_list.accepted and len(watch_list.changes) == len(watch_list.events):
        cause = f"{_IGNORES}, as it does sendInitialEvents: every watch just starts over"
        return failed(cause, seen, "watch-list", *_DELETIONS)
    return failed(f"{_IGNORES}, and starts over", seen, *_DELETIONS)


def _why_kept(resume: Resume, seen: str, evidence: Evidence) -> Verdict:
    if resume is evidence.live:
        return failed("a watch leaves out deletions", seen, "resumed-deletions")
    symptom = "a resumed watch leaves out deletions"
    if folds_history(evidence) or answered_from_state(evidence):
        return failed(f"{symptom}: it is answered from current state", seen, "resumed-deletions")
    if any(event.type == "DELETED" for watch in evidence.watches for event in watch.events):
        return failed(symptom, seen, "resumed-deletions")
    return unclear(symptom, "an open watch does too", seen, "resumed-deletions")


def _is_refused(resume: Resume) -> bool:
    return bool(resume.watch.refusal) and not is_busy(resume.watch.error)


def _lost_live(evidence: Evidence) -> set[str]:
    """What even an open watch missed is not the fault of resuming."""
    return {item.key for item in account(evidence.live).changes_owed} if evidence.live else set()


def _is_dead(evidence: Evidence) -> bool:
    return bool(_lost_live(evidence) and evidence.live and not evidence.live.watch.by_key)
