"""The checks, in an order that names one cause for one fault."""

from collections.abc import Callable
from dataclasses import dataclass

from muxd.api.upstream import one_line
from muxd.check import lists, resumes, watches
from muxd.check.evidence import Evidence
from muxd.check.order import order
from muxd.check.report import Result, Verdict, skipped


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    run: Callable[[Evidence], Verdict]
    consequence: str
    after: tuple[str, ...] = ()  # If one of these failed, this could only report its symptoms.
    watches: bool = True
    by_lists: bool = False  # It takes the server's lists for the truth.


_RESUMABLE = ("list", "watch", "resource-versions")

CHECKS = (
    Check("list", lists.answered, "Informers never sync, and kubectl get fails.", watches=False),
    Check(
        "whole-lists",
        lists.whole,
        "An informer takes the missing objects for deleted, and controllers clean up after them.",
        after=("list",),
        watches=False,
    ),
    Check(
        "paging",
        lists.paging,
        "A client that pages gets a state that never existed, and its watch does not correct it.",
        after=("list",),
        watches=False,
    ),
    Check(
        "watch",
        watches.answered,
        "Informers hear of changes only by listing again, after a backoff of up to a minute.",
        after=("list",),
    ),
    Check(
        "resource-versions",
        watches.versions,
        "A client has no place to resume from, and misses what changes between two watches.",
        after=("list",),
    ),
    Check(
        "initial-state",
        watches.initial_state,
        "A client that watches without listing first does not learn of existing objects.",
        after=("list", "watch"),
    ),
    Check(
        "watch-list",
        watches.watch_list,
        "Informers of client-go 1.35 and later wait forever to sync, or sync without some objects.",
        after=("list", "watch"),
    ),
    Check(
        "order",
        order,
        "A client that reconnects between the two resumes from the higher version, and never gets "
        "the other event.",
        after=_RESUMABLE,
    ),
    Check(
        "resume-accepted",
        resumes.accepted,
        "Informers list everything again at each reconnect, and RetryWatcher stops or spins.",
        after=_RESUMABLE,
    ),
    Check(
        "resume-position",
        resumes.position,
        "After a reconnect, a client's cache is silently wrong about what changed or went away.",
        after=(*_RESUMABLE, "order", "resume-accepted"),
        by_lists=True,
    ),
    Check(
        "changes",
        resumes.changes,
        "A connected client keeps an outdated object until it changes again.",
        after=(*_RESUMABLE, "order", "resume-position"),
        by_lists=True,
    ),
    Check(
        "deletions",
        resumes.deletions,
        "Deleted objects stay in a client's cache until it lists again, which may be never.",
        after=(*_RESUMABLE, "order", "resume-accepted", "resume-position", "changes"),
        by_lists=True,
    ),
)


def judge(evidence: Evidence) -> list[Result]:
    results: list[Result] = []
    lists_are_sound = lists.are_sound(evidence)
    for check in CHECKS:
        causes = [r.name for r in results if r.status == "failed" and r.name in check.after]
        if check.by_lists and not lists_are_sound:
            causes.append("whole-lists")
        if check.watches and not evidence.resource.watchable:
            verdict = skipped("discovery does not advertise watch")
        elif causes:
            verdict = skipped(f"cannot be judged while {causes[0]} fails")
        else:
            verdict = check.run(evidence)
        results.append(
            Result(
                name=check.name,
                status=verdict.status,
                cause=verdict.cause,
                evidence=one_line(verdict.evidence),  # It quotes the server.
                consequence=check.consequence,
            )
        )
    return results
