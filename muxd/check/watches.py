"""The checks of how a watch begins, and of what its events look like."""

from muxd.check.answers import Item, Watch
from muxd.check.evidence import Evidence
from muxd.check.probe import is_busy
from muxd.check.report import Verdict, count, failed, passed, skipped


def answered(evidence: Evidence) -> Verdict:
    watches = evidence.watches
    for watch in watches:
        if watch.malformed:
            return failed("a watch sends a line that is no event", f"{watch}: {watch.malformed}")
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
            size = count(len(listing.items), "object")
            doubt = "" if listing.items else ", which is also how a swallowed error looks"
            return failed(cause, f"a list of {size} has no resourceVersion{doubt}")
    for item in items:
        if item.version in ("", "0"):
            return failed(cause, f"the listed object {item.key} has no resourceVersion")
    for event in events:
        if event.item.version in ("", "0"):
            return failed(cause, f"a {event.type} event has no resourceVersion")

    states: dict[tuple[str, str], Item] = {}
    for item in (sighting.item for sighting in evidence.written):
        if item.version and states.setdefault((item.key, item.version), item) != item:
            seen = f"{item.key} was modified, and still has resourceVersion {item.version}"
            return failed("resourceVersions do not change", seen)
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
    if not (missing := [key for key in lasting if key not in watch.by_key]):
        return passed(f"{watch} began with {count(len(lasting), 'listed object')}")
    if watch.is_open and evidence.has_waited(_last_initial_event(watch, evidence)):
        seen = f"{watch} never sent {missing[0]} ({len(missing)} of {len(lasting)} missing)"
        return failed("a watch does not begin with the objects that exist", seen)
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
    if sum(bool(w.ended and not (w.error or w.abandoned)) for w in evidence.watch_lists) > 1:
        return failed(cause, f"{seen} before the server closed it, twice")
    if not watch.ended and evidence.has_waited(_last_initial_event(watch, evidence)):
        return failed(cause, f"{seen} in {evidence.ended - watch.began:.0f} s")
    return skipped("its initial events were still coming; try a smaller collection, with -n")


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
