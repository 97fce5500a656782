"""The checks of how a watch begins, and of what its events look like."""

from muxd.check.answers import Item, Watch
from muxd.check.debts import account, is_overdue
from muxd.check.evidence import Evidence
from muxd.check.probe import is_busy
from muxd.check.report import Verdict, count, failed, passed, skipped, unclear
from muxd.check.shapes import replays


def answered(evidence: Evidence) -> Verdict:
    watches = evidence.watches
    for watch in watches:
        if watch.malformed:
            what = "objects of another kind" if watch.foreign else "a line that is no event"
            return failed(f"a watch sends {what}", f"{watch}: {watch.malformed}")
    if accepted := [watch for watch in watches if watch.accepted]:
        events = count(sum(len(watch.events) for watch in accepted), "well-formed event")
        return passed(f"{count(len(accepted), 'watch')} opened, and sent {events}")
    plain = evidence.initial[0]
    if plain.status == 410 or is_busy(plain.error):
        return skipped(f"no watch could be opened: {plain.refusal}")
    if plain.status in (401, 403):
        return failed("these credentials may not watch the resource", plain.refusal)
    if plain.refusal:
        return failed("discovery advertises watch, but every watch is refused", plain.refusal)
    if not evidence.has_waited(plain.began):
        return skipped("time ran out before a watch was answered")
    return failed(
        "watches are not answered", f"no headers came in {evidence.ended - plain.began:.0f} s"
    )


def versions(evidence: Evidence) -> Verdict:
    cause = "discovery advertises watch, but resourceVersions are missing"
    lists = [listing for listing in evidence.lists if not listing.error]
    items = [item for listing in lists for item in listing.items.values()]
    events = [event for watch in evidence.watches for event in watch.events]
    # Beside objects with versions, an empty list without one is a failure, and not this check's.
    watched = [event.item for event in events if event.type != "BOOKMARK"]
    has_versions = any(x.version for x in lists) or any(x.version for x in (*items, *watched))
    for listing in lists:
        if not listing.version and (listing.items or not has_versions):
            seen = f"a list of {count(len(listing.items), 'object')} has no resourceVersion"
            if not listing.items:
                whether = "lists never have one, or a failed list is shown as empty"
                return unclear(cause, whether, seen)
            return failed(f"{cause} from lists" if has_versions else cause, seen)
    for item in items:
        if item.version in ("", "0"):
            return failed(
                f"{cause} from objects", f"the listed object {item.key} has no resourceVersion"
            )
    for event in events:
        if event.item.version in ("", "0"):
            return failed(f"{cause} from events", f"a {event.type} event has no resourceVersion")

    states: dict[tuple[str, str], Item] = {}
    for item in (sighting.item for sighting in evidence.written):
        if item.version and states.setdefault((item.key, item.version), item) != item:
            seen = f"{item.key} was modified, and still has resourceVersion {item.version}"
            return failed("resourceVersions do not change", seen, "conflicts")
    if not any(listing.version for listing in lists):
        return skipped("the lists were empty, and had none")
    checked = f"{count(len(lists), 'list')}, their objects and {count(len(events), 'event')}"
    return passed(f"{checked} each had one")


def initial_state(evidence: Evidence) -> Verdict:
    watch = evidence.initial[0]
    if watch.refusal and watch.status in (400, 404, 405, 422):
        return failed("a watch needs a resourceVersion", f"{watch}: {watch.refusal}")
    if not watch.accepted:
        return skipped(f"{watch} did not open: {watch.refusal or 'no answer'}")
    lasting = [item.key for item in evidence.lasting()]
    if not lasting:
        return skipped(f"no object lasted through the run; {evidence.hint}")
    # Of an object that we changed after it opened, any watch speaks. That is no beginning.
    changed = {s.item.key for s in evidence.written if s.earliest > watch.opened}
    begun = _added(watch) | (watch.by_key.keys() - changed) | _unchanged(watch, evidence)
    if not (missing := [key for key in lasting if key not in begun]):
        return passed(f"{watch} began with {count(len(lasting), 'listed object')}")
    if watch.is_open and evidence.has_waited(_last_initial_event(watch, evidence)):
        seen = f"{watch} never sent {missing[0]} ({len(missing)} of {len(lasting)} missing)"
        return _why_absent(seen, evidence)
    return skipped("the watch, or the run, ended before all objects had come")


def watch_list(evidence: Evidence) -> Verdict:
    watch = evidence.watch_lists[-1]
    if end := watch.end_bookmark:
        sent = {event.item.key for event in watch.changes if event.received <= end.received}
        in_time = evidence.last and end.received < evidence.last.began
        for item in evidence.lasting() if in_time else ():
            if item.key not in sent:
                seen = f"the end bookmark came after {count(len(sent), 'object')}, not {item.key}"
                return failed("a watch-list ends before its snapshot is whole", seen)
        return passed(f"{count(len(sent), 'object')}, then the end bookmark at {end.item.version}")
    if watch.error or watch.refusal:
        why = watch.error or watch.refusal
        return skipped(f"the server declines it, so clients list instead: {why}")

    cause = "a watch-list never ends its initial events"
    seen = (
        f"sendInitialEvents=true was not refused and brought {count(len(watch.changes), 'event')}, "
        "but no bookmark annotated k8s.io/initial-events-end"
    )
    if len(watch.changes) < len(watch.events):
        cause += ": its bookmarks lack the annotation"
    if sum(bool(w.ended and not (w.error or w.abandoned)) for w in evidence.watch_lists) > 1:
        return failed(
            f"{cause}, and the server closes it", f"{seen} before the server closed it, twice"
        )
    if not watch.ended and evidence.has_waited(_last_initial_event(watch, evidence)):
        return failed(cause, f"{seen} in {evidence.ended - watch.began:.0f} s")
    return skipped("its initial events were still coming; try a smaller collection, with -n")


def _why_absent(seen: str, evidence: Evidence) -> Verdict:
    """Other watches show whether this is a fault of the initial state, or of every watch."""
    symptom = "a watch does not begin with the objects that exist"
    lasting = {item.key for item in evidence.lasting()}
    watch_list = evidence.watch_lists[-1]
    lacks_them_too = not lasting <= _added(watch_list)
    resumes = evidence.resumed("list", "event", "past")
    is_owed = any(account(r).changes_owed and is_overdue(r, evidence) for r in resumes)
    if not is_owed or any(map(replays, resumes)) or lasting & _added(evidence.initial[0]):
        shared = ("watch-list",) if lacks_them_too and watch_list.end_bookmark else ()
        return failed(symptom, seen, *shared)

    explains = ["resume-position", "deletions", "resumed-deletions"]
    explains += ["watch-list"] if lacks_them_too else []
    if any(watch.by_key for watch in (evidence.initial[0], *(r.watch for r in evidence.resumes))):
        return failed("a watch starts from now, whatever its resourceVersion", seen, *explains)
    if evidence.live and account(evidence.live).changes_owed:
        return failed("watches open, but send nothing", seen, "changes", *explains)
    whether = "they start from now, or send nothing at all"
    return unclear("watches are silent about what exists", whether, seen, *explains)


def _unchanged(watch: Watch, evidence: Evidence) -> set[str]:
    """The objects that it began with in their first listed state, under whatever type."""
    listed = evidence.first.items if evidence.first else {}
    return {
        key
        for key, (event, *_) in watch.by_key.items()
        if key in listed and listed[key].content == event.item.content
    }


def _added(watch: Watch) -> set[str]:
    return {key for key, events in watch.by_key.items() if events[0].type == "ADDED"}


def _last_initial_event(watch: Watch, evidence: Evidence) -> float:
    """When the watch last showed that it was still sending what existed before it."""
    first = evidence.first
    listed = first.items if first and first.whole else None
    times = [
        events[0].received
        for key, events in watch.by_key.items()
        if events[0].type == "ADDED" and (listed is None or key in listed)
    ]
    return max(times, default=watch.opened or watch.began)
