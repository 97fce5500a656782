"""The checks, and how their verdicts come to name one cause for one fault.

A failure says which other failures its fault explains, and those are reported as its consequences.
Short of that, a check whose evidence an earlier failure puts in doubt is not judged at all.
"""

from collections.abc import Callable
from dataclasses import dataclass

from muxd.api.upstream import one_line
from muxd.check import conflicts, lists, patches, resumes, tables, watches
from muxd.check.evidence import Evidence
from muxd.check.order import order
from muxd.check.report import Result, Verdict, skipped
from muxd.check.resumed_deletions import resumed_deletions


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    run: Callable[[Evidence], Verdict]
    consequence: str
    after: tuple[str, ...] = ()  # It cannot be judged if one of these failed, or `list` did.
    watches: bool = True
    writes: bool = False
    by_lists: bool = False  # It takes the server's lists for the truth.


_RESUMABLE = ("watch", "resource-versions")

CHECKS = (
    Check("list", lists.answered, "Informers never sync, and kubectl get fails.", watches=False),
    Check(
        "whole-lists",
        lists.whole,
        "An informer takes the missing objects for deleted, and controllers clean up after them.",
        watches=False,
    ),
    Check(
        "paging",
        lists.paging,
        "A client that pages gets a state that never existed, and its watch does not correct it.",
        watches=False,
    ),
    Check(
        "tables",
        tables.paged,
        "kubectl get fails, or shows the wrong objects of a long list and reports no error.",
        watches=False,
    ),
    Check(
        "watch",
        watches.answered,
        "Informers hear of changes only by listing again, after a backoff of up to a minute.",
    ),
    Check(
        "resource-versions",
        watches.versions,
        "A client has no place to resume from, and misses what changes between two watches.",
    ),
    Check(
        "initial-state",
        watches.initial_state,
        "A client that watches without listing first does not learn of existing objects.",
        after=("watch",),
    ),
    Check(
        "watch-list",
        watches.watch_list,
        "Informers of client-go 1.35 and later wait forever to sync, or sync without some objects.",
        after=("watch",),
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
    Check(
        "resumed-deletions",
        resumed_deletions,
        "A client that reconnects around a deletion keeps the object, or loses its place.",
        after=(*_RESUMABLE, "resume-accepted"),
        writes=True,
    ),
    Check(
        "merge-patch",
        patches.merge,
        "kubectl apply, edit, label and annotate fail, or leave another object than was asked for.",
        watches=False,
        writes=True,
    ),
    Check(
        "json-patch",
        patches.json,
        "Clients that guard a change with a test never get it through, or are not guarded.",
        watches=False,
        writes=True,
    ),
    Check(
        "apply",
        patches.apply,
        "kubectl apply --server-side, and controllers that apply, fail or leave the wrong fields.",
        watches=False,
        writes=True,
    ),
    Check(
        "conflicts",
        conflicts.preconditions,
        "Writers overwrite or delete what they have not seen, or cannot tell when to try again.",
        watches=False,
        writes=True,
    ),
)


def judge(evidence: Evidence) -> list[Result]:
    verdicts: dict[str, Verdict] = {}
    faults: dict[str, Verdict] = {}  # The failures that no earlier one puts in doubt.
    blockers: dict[str, str] = {}
    lists_are_sound = lists.are_sound(evidence)
    for check in CHECKS:
        causes = [name for name in faults if name == "list" or name in check.after]
        if check.by_lists and not lists_are_sound:
            causes.append("whole-lists")
        if check.watches and not evidence.resource.watchable:
            verdicts[check.name] = skipped("discovery does not advertise watch")
        elif check.writes and not evidence.wrote:
            verdicts[check.name] = skipped("it takes writes, and this run only read")
        else:
            verdict = verdicts[check.name] = (
                skipped("") if "list" in faults else check.run(evidence)
            )
            if causes:
                blockers[check.name] = causes[0]
            elif verdict.status == "failed":
                faults[check.name] = verdict

    def root_of(name: str) -> str:
        cause = next((other for other, fault in faults.items() if name in fault.explains), "")
        return root_of(cause) if cause else name

    results = []
    for check in CHECKS:
        verdict, caused_by = verdicts[check.name], ""
        if verdict.status == "failed" and root_of(check.name) != check.name:
            caused_by = root_of(check.name)
            verdict = skipped(f"a consequence of {caused_by}: {verdict.evidence}")
        elif check.name in blockers:
            verdict = skipped(f"cannot be judged while {root_of(blockers[check.name])} fails")
        results.append(
            Result(
                name=check.name,
                status=verdict.status,
                cause=verdict.cause,
                uncertain=verdict.uncertain,
                caused_by=caused_by,
                evidence=one_line(verdict.evidence),  # It quotes the server.
                consequence=check.consequence,
            )
        )
    return results
