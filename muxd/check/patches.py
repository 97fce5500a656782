"""The checks of patches, one for each type, since a server need not take them all."""

from muxd.check.attempts import Attempt, Attempts, Step
from muxd.check.evidence import Evidence
from muxd.check.report import Verdict, failed, passed, skipped, unclear

# The plainest write of each kind, and the check that it belongs to, in the report's order.
_PLAIN = {
    Step.MERGE: "merge-patch",
    Step.JSON: "json-patch",
    Step.APPLY: "apply",
    Step.UPDATE: "conflicts",
}


def merge(evidence: Evidence) -> Verdict:
    attempts = evidence.attempts
    if verdict := _plain(attempts, Step.MERGE) or _further(attempts, Step.MERGE_NULL):
        return verdict
    return passed("it set and removed keys, and left the others")


def json(evidence: Evidence) -> Verdict:
    attempts = evidence.attempts
    if verdict := _plain(attempts, Step.JSON):
        return verdict
    false = attempts.made.get(Step.JSON_FALSE_TEST)
    if false and not (false.error and false.after == false.before):
        return failed("a JSON patch is not stopped by a false test", str(false))
    tested = attempts.made.get(Step.JSON_TEST)
    if tested and tested.error:
        cause = f"{tested.step} {tested.outcome}, though the object has not changed"
        return failed(cause, str(tested))
    if verdict := _further(attempts, Step.JSON_TEST):
        return verdict
    if false is None:
        return skipped(attempts.why_not(Step.JSON_FALSE_TEST))
    return passed("a test of the resourceVersion just read held, and a false test stopped it")


def apply(evidence: Evidence) -> Verdict:
    attempts = evidence.attempts
    if verdict := _plain(attempts, Step.APPLY):
        return verdict
    faults = []
    less, new = attempts.made.get(Step.APPLY_LESS), attempts.made.get(Step.APPLY_NEW)
    if less and not less.worked:
        is_kept = less.after == (less.before or {}) | (less.wanted or {})
        forgets = "an apply does not remove a field that its manager no longer sets"
        faults.append((forgets if is_kept else f"{less.step} {less.outcome}", str(less)))
    if new and not new.worked:
        faults.append((f"{new.step} {new.outcome}", str(new)))
    if faults:
        return failed(*("; ".join(parts) for parts in zip(*faults, strict=True)))
    verdict = _further(attempts, Step.APPLY_LESS) or _further(attempts, Step.APPLY_NEW)
    return verdict or passed("it set and removed its own keys, left the others, and created")


def is_read_only(attempts: Attempts) -> bool:
    """Whether every change is turned down as invalid, as by a policy for these objects."""
    plain = [attempts.made[step] for step in _PLAIN if step in attempts.made]
    is_invalid = all(a.status in (400, 422) and a.after == a.before for a in plain)
    return is_invalid and Step.UPDATE in attempts.made and len(plain) > 1


def _plain(attempts: Attempts, step: Step) -> Verdict | None:
    """None if it worked. Writes that fail alike have one fault, in the path that they share."""
    if (attempt := attempts.made.get(step)) is None:
        return skipped(attempts.why_not(step))
    if attempt.worked:
        return None
    if is_read_only(attempts):
        return skipped(f"the server allows no change of these objects: {attempt.error}")
    tried = [attempts.made[other] for other in _PLAIN if other in attempts.made]
    alike = [other.step for other in tried if _is_alike(attempt, other)]
    explains = [_PLAIN[other] for other in alike[alike.index(step) + 1 :]]
    if len(tried) == 1:
        whether = "other writes do too"
        return unclear(f"{step} {attempt.outcome}", whether, str(attempt))
    patches = [other.step for other in tried if other.step != Step.UPDATE]
    if len(alike) == len(tried) and Step.UPDATE in alike:
        subject = "every change of an object"
    elif len(alike) > 1 and alike == patches:
        subject = "every kind of patch"
    else:
        subject = step
    return failed(f"{subject} {attempt.outcome}", str(attempt), *explains)


def _further(attempts: Attempts, step: Step) -> Verdict | None:
    if (attempt := attempts.made.get(step)) is None:
        return skipped(attempts.why_not(step))
    return None if attempt.worked else failed(f"{step} {attempt.outcome}", str(attempt))


def _is_alike(attempt: Attempt, other: Attempt) -> bool:
    return not other.worked and other.outcome == attempt.outcome
