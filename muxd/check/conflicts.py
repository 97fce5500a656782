"""The check that a precondition stops a write exactly when it does not hold."""

from muxd.check.attempts import FORBIDDEN, Attempt, Attempts, Step
from muxd.check.evidence import Evidence
from muxd.check.patches import is_read_only
from muxd.check.report import Verdict, count, failed, passed, skipped


def preconditions(evidence: Evidence) -> Verdict:
    attempts = evidence.attempts
    if is_read_only(attempts):
        error = attempts.made[Step.UPDATE].error
        return skipped(f"the server allows no change of these objects: {error}")
    current = [attempts.made[step] for step in (Step.UPDATE, Step.DELETE) if step in attempts.made]
    if refused := [attempt for attempt in current if not attempt.worked]:
        return _why_refused(refused, attempts)

    tried = [attempts.made[step] for step in FORBIDDEN if _counts(step, attempts)]
    if wrong := [attempt for attempt in tried if _fault(attempt)]:
        return failed(_summary(wrong, tried), "; ".join(map(str, wrong)))
    if not tried:
        return skipped(attempts.why_not(Step.DELETE))
    seen = f"{count(len(tried), 'stale or misdirected write')} got 409 and changed nothing"
    untried = [step for step in FORBIDDEN if not _counts(step, attempts)]
    rest = f"; not judged: {', '.join(untried)}" if untried else ""
    return passed(f"{seen}, and current ones were accepted{rest}")


def _counts(step: Step, attempts: Attempts) -> bool:
    attempt = attempts.made.get(step)
    return attempt is not None and (
        attempts.worked(FORBIDDEN[step].control) or attempt.after != attempt.before
    )


def _why_refused(refused: list[Attempt], attempts: Attempts) -> Verdict:
    seen = "; ".join(map(str, refused))
    if refused[0].step != Step.UPDATE or any(attempt.status != 409 for attempt in refused):
        return failed("; ".join(f"{a.step} {a.outcome}" for a in refused), seen)
    tested = attempts.made.get(Step.JSON_TEST)
    explains = ("json-patch",) if tested and tested.error else ()
    return failed("writes do not accept the resourceVersion that a GET shows", seen, *explains)


def _fault(attempt: Attempt) -> str:
    if not attempt.error:
        return "is ignored"
    if attempt.after != attempt.before:
        return f"gets {attempt.status}, yet takes effect"
    return "" if attempt.status == 409 else f"gets {attempt.status} in place of 409"


def _summary(wrong: list[Attempt], tried: list[Attempt]) -> str:
    """One clause for each way of going wrong, however many conditions and verbs it shows on."""
    faults = {_fault(attempt) for attempt in wrong}
    if len(wrong) == len(tried) > 2 and len(faults) == 1:
        return f"every precondition that does not hold {faults.pop()}"
    verbs: dict[tuple[str, str], list[str]] = {}
    for attempt in wrong:
        condition, verb, _ = FORBIDDEN[attempt.step]
        verbs.setdefault((condition, _fault(attempt)), []).append(verb)
    conditions: dict[tuple[str, str], list[str]] = {}
    for (condition, fault), on in verbs.items():
        conditions.setdefault((" and ".join(on), fault), []).append(condition)
    return "; ".join(
        f"on {on}, {' or '.join(what)} {fault}" for (on, fault), what in conditions.items()
    )
