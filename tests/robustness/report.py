"""Says how a run went, and keeps what it takes to study one that failed."""

import shutil
from pathlib import Path

import msgspec

from tests.robustness.checker import Verdict
from tests.robustness.evidence import Evidence, Fault

_CONTEXT = 8


def count_faults(evidence: Evidence) -> int:
    return sum(f.kind not in ("start", "calm") for round in evidence.rounds for f in round.faults)


def summary(evidence: Evidence, verdict: Verdict) -> str:
    resets = ", ".join(f"{count} {reason}" for reason, count in sorted(verdict.resets.items()))
    used = "".join(
        f"{use.aided:,} of {use.changes:,} released by the {evidence.mode} on {use.replica}, "
        for use in verdict.used
        if not use.calm
    )
    return (
        f"seed {evidence.seed}, mode {evidence.mode}: {count_faults(evidence)} faults, "
        f"{verdict.checked:,} deliveries checked, {verdict.resumes:,} resumes, {used}"
        f"{verdict.restored} sources restored, {verdict.gaps} gaps crossed, "
        f"{verdict.excused} excused by the blind spot and {verdict.bridged} by a gap, "
        f"resets: {resets or 'none'}"
    )


def describe(evidence: Evidence, verdict: Verdict) -> str:
    """The summary, and the first violation with what led up to it."""
    lines = [summary(evidence, verdict)]
    if not verdict.violations:
        return lines[0]
    first, rounds = verdict.violations[0], evidence.rounds
    number = next((i for i, r in enumerate(rounds) if first.time <= r.ended), len(rounds) - 1)
    lines += [
        f"First of {len(verdict.violations)} violations: {first.property}: {first.detail}",
        f"In round {number}, of these faults:",
        *(f"  {_fault(fault)}" for fault in rounds[number].faults),
    ]
    if first.history is not None:
        history = evidence.histories[first.history]
        end = len(history.deliveries) if first.delivery is None else first.delivery + 1
        lines.append(f"The history of `{history.subscription}`, up to there:")
        for delivery in history.deliveries[max(0, end - _CONTEXT) : end]:
            lines.append(f"  {delivery.time - rounds[number].began:+7.2f} s  {delivery}")
    return "\n".join(lines)


def save(directory: Path, evidence: Evidence, verdict: Verdict, logs: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "report.txt").write_text(describe(evidence, verdict) + "\n")
    (directory / "evidence.json").write_bytes(msgspec.json.encode(evidence))
    for log in logs.glob("*.log"):
        shutil.copy(log, directory)


def load(directory: Path) -> Evidence:
    return msgspec.json.decode((directory / "evidence.json").read_bytes(), type=Evidence)


def _fault(fault: Fault) -> str:
    when = f"at {fault.after:+.2f} s for {fault.seconds:.2f} s"
    return f"{fault.kind} {when} (replica {fault.replica}, {fault.resource})"
