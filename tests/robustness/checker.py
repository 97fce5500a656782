"""Judges a run. It is a pure function of the evidence, and shares no code with muxd."""

from collections import Counter
from dataclasses import dataclass, field

from tests.robustness import blind_spot, resets, restarts, uses
from tests.robustness.evidence import Evidence, Opened, Violation
from tests.robustness.gaps import Gap, gaps
from tests.robustness.losses import Losses
from tests.robustness.sequence import Broken, Sequence, require


@dataclass
class Verdict:
    checked: int = 0  # Changes, bookmarks, and the objects and ends of whole snapshots.
    excused: int = 0  # Differences that the blind spot accounts for.
    bridged: int = 0  # Those of objects that came and went inside a gap.
    gaps: int = 0  # That a replica crossed.
    restored: int = 0  # Sources that a replica watched on from its store.
    resumes: int = 0
    resets: Counter[str] = field(default_factory=Counter)
    used: list[uses.Use] = field(default_factory=list)
    violations: list[Violation] = field(default_factory=list)  # The earliest is first.


def check(evidence: Evidence) -> Verdict:
    verdict = Verdict()
    overlooked = blind_spot.overlooked(evidence)
    losses = Losses(evidence, overlooked)
    crossed = [gap for gap in gaps(evidence) if gap.crossed]
    verdict.gaps = len(crossed)
    verdict.restored = sum(isinstance(r.first, Opened) for r in restarts.restarts(evidence))
    verdict.violations += restarts.needless_lists(evidence)
    for number, history in enumerate(evidence.histories):
        _replay(evidence, number, overlooked, crossed if evidence.mode == "all" else [], verdict)
        for index in resets.unexplained(history, losses):
            detail, time = "no loss of history accounts for it", history.deliveries[index].time
            verdict.violations.append(Violation("resets", detail, time, number, index))
    verdict.violations += [Violation("crash", crash, evidence.ended) for crash in evidence.crashes]
    verdict.used = sorted(uses.uses(evidence))
    for use in verdict.used:
        if not use.is_enough:
            when = "after" if use.calm else "during"
            detail = f"it released {use.aided} of {use.changes} on {use.replica}, {when} the faults"
            verdict.violations.append(Violation("used", detail, evidence.ended))
    verdict.violations.sort(key=lambda violation: violation.time)
    return verdict


def _replay(
    evidence: Evidence,
    number: int,
    overlooked: list[blind_spot.Overlooked],
    blind_gaps: list[Gap],
    verdict: Verdict,
) -> None:
    """Follow one history up to its first violation, after which nothing can be expected of it."""
    history = evidence.histories[number]
    subscription = history.subscription
    sequences = {
        name: Sequence(
            subscription, resources, evidence.truth, evidence.revision, overlooked, blind_gaps
        )
        for name, resources in subscription.sequences.items()
    }
    for index, delivery in enumerate(history.deliveries):
        try:
            require(delivery.type != "ERROR", "live", "the client gave up")
            if delivery.type == "RESUME":
                verdict.resumes += not delivery.message  # One with a message is a failed attempt.
                for sequence in sequences.values():
                    sequence.take(delivery)
            elif delivery.type != "STATUS":
                name = subscription.sequence_of(delivery.resource)
                require(name in sequences, "filter", "it was not asked for")
                sequences[name].take(delivery)
        except Broken as broken:
            name, detail = broken.args
            verdict.violations.append(Violation(name, detail, delivery.time, number, index))
            break
        if delivery.type == "RESET":
            verdict.resets[delivery.reason or "410"] += 1
    else:
        # A silent stream has every other property.
        for round in evidence.rounds[-1:]:
            for name, resources in subscription.sequences.items():
                sequence, mark = sequences[name], max(round.marks[r] for r in resources)
                if not sequence.synced or sequence.position < mark:
                    where = f"at {sequence.position}" if sequence.synced else "without a snapshot"
                    detail = f"{name or 'it'} is {where} after the faults, and should reach {mark}"
                    verdict.violations.append(Violation("live", detail, round.ended, number))
    verdict.checked += sum(sequence.checked for sequence in sequences.values())
    verdict.excused += sum(sequence.excused for sequence in sequences.values())
    verdict.bridged += sum(sequence.bridged for sequence in sequences.values())
