"""Bugs that the suite must catch. `python -m tests.robustness.planted BUG serve ...` has one."""

# mypy: allow-untyped-defs

import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from muxd import cli
from muxd.api.events import EventType, Reason
from muxd.api.record import MAX_REVISION
from muxd.api.selectors import LabelSelector
from muxd.core.account import Account
from muxd.core.bridge import Bridge
from muxd.core.cursor import Place, Tokens
from muxd.core.feed import Feed, ObjectEvent
from muxd.core.follow import Follower, Resting
from muxd.core.journal import Journal
from muxd.core.lane import Lane
from muxd.core.marker import Awaiting, Marker
from muxd.core.reader import Reader
from muxd.core.source import Source
from muxd.store.database import Database
from muxd.views.planner import Planner
from tests.robustness.evidence import WIDGETS, Fault, Mode


class Bug(NamedTuple):
    owner: type
    method: str
    replacement: Callable[..., Any]  # Takes the real method, and then that one's arguments.
    symptoms: tuple[str, ...]  # One of these properties must be reported.
    fault: Fault  # Repeated until one is.
    mode: Mode


BUGS: dict[str, Bug] = {}
_LAG = Fault("hold", resource="secrets", seconds=2)
_BLIND = Fault("hold", resource=WIDGETS, seconds=3)
_EARLY = "reliable", "bookmarkable", "resumable", "snapshot"
_CUT = Fault("cut", after=0.5, seconds=1)
_GAP = Fault("gap", resource="secrets", seconds=2)
_RESTART = Fault("kill-stored", seconds=2)


def bug(
    owner: type, method: str, *symptoms: str, fault: Fault = _LAG, mode: Mode = "all"
) -> Callable[[Callable[..., Any]], None]:
    def register(replacement: Callable[..., Any]) -> None:
        name = replacement.__name__.replace("_", "-")
        BUGS[name] = Bug(owner, method, replacement, symptoms, fault, mode)

    return register


@bug(Feed, "step", "reliable", "bookmarkable", "resumable", mode="stream")
def merge_by_arrival(step, feed, places, frontiers, **how):
    if feed.ordered and None not in frontiers:
        frontiers = (max(lane.frontier for lane in feed.lanes),)
    return step(feed, places, frontiers, **how)


@bug(Tokens, "read_cursor", "resumable")
def resume_too_late(read, tokens, token):
    return tuple(p if p.pending else Place(p.revision + 1) for p in read(tokens, token))


@bug(Tokens, "read_cursor", "unique")
def resume_too_early(read, tokens, token):
    places = read(tokens, token)
    return (
        places if len(places) == 1 else tuple(p._replace(revision=p.revision - 1) for p in places)
    )


@bug(Source, "apply", "atomic", mode="stream")
def one_event_per_revision(apply, source, kind, record, revision):
    if revision != source.log.newest:
        apply(source, kind, record, revision)
    elif kind is EventType.DELETED:
        source.cache.store.remove(record.key)


@bug(Source, "apply", "reliable", fault=_BLIND)
def late_events_are_dropped(apply, source, kind, record, revision):
    if revision > source.progress.frontier:
        apply(source, kind, record, revision)


@bug(Reader, "_review_late", "resets", fault=_BLIND)
def late_events_reset_everyone(review, reader, merge):
    for source, seen in reader._versions[merge.start : merge.stop]:
        if source.late and source.version != seen:
            return Reason.LATE, "whoever you are"
    return review(reader, merge)


@bug(Account, "_next_owed", *_EARLY, mode="ledger")
def the_ledger_forgives_debts(next_owed, account, after):
    return math.inf if len(account._owed) > 3 else next_owed(account, after)


@bug(
    Account,
    "_past",
    *_EARLY,
    fault=Fault("compact-ledger", resource="secrets", seconds=2),
    mode="ledger",
)
def the_ledger_has_no_gaps(past, account, revision):
    return past(account, max(revision, account._since))


@bug(Account, "_open", "used", fault=_CUT, mode="ledger")
def the_ledger_is_ignored(open_account, account, now, **how):
    if account.source.storage == "events":  # Nothing else could order these, which would show.
        return open_account(account, now, **how)
    return account._refuse("for no reason", now)


@bug(Marker, "_continue", *_EARLY, mode="marker")
def a_markers_write_is_its_proof(proceed, marker, state, answer, now):
    if isinstance(state := proceed(marker, state, answer, now), Awaiting):
        marker._source.bookmark(state.revision - 1)
    return state


# A view is built on bookmarks, so its snapshot may be the first thing to go wrong.
@bug(Reader, "_notice", "bookmarkable", "snapshot")
def bookmarks_show_the_head(notice, reader, kind, merge, revision=0, **details):
    if kind is EventType.BOOKMARK:
        revision = max(lane.source.progress.head for lane in reader.feed.lanes_of(merge))
    return notice(reader, kind, merge, revision, **details)


@bug(Lane, "select", "snapshot")
def snapshots_are_cut_short(select, lane, *args):
    return (yield from select(lane, *args))[:5]


@bug(LabelSelector, "matches", "filter")
def labels_are_ignored(matches, selector, labels):
    return True


@bug(Lane, "transition", "is-create")
def entering_a_selector_is_modified(transition, lane, change):
    kind = transition(lane, change)
    return EventType.MODIFIED if kind is EventType.ADDED and change.previous else kind


@bug(ObjectEvent, "previous", "previous")
def previous_is_current(previous, event, **form):
    return previous(event, **form) and event.body(**form)


@bug(Planner, "take", "reliable", "bookmarkable", "atomic", "resumable")
def views_ignore_related_deletions(take, planner, input, key, record, answers):
    affected = yield from take(planner, input, key, record, answers)
    return {} if input and record is None else affected


@bug(Follower, "_failed", "resets", fault=_CUT, mode="stream")
def a_dropped_watch_relists(failed, follower, error, now):
    follower._outdate(str(error))
    return failed(follower, error, now)


@bug(Follower, "_rest", "live", fault=_CUT, mode="stream")
def a_dropped_watch_stays_closed(rest, follower, *args):
    return Resting(math.inf)


@bug(Source, "bridge", *_EARLY, "previous", fault=_GAP)
def gaps_hide_differences(bridge, source, gap, differences):
    bridge(source, gap._replace(differs=False), [])


@bug(Lane, "is_cut_off", "resets", fault=_GAP)
def gaps_reset_everyone(is_cut_off, lane, place):
    return bool(lane.source.gaps.ahead_of(place.complete))


@bug(Bridge, "refused", "resets", fault=_GAP)
def gaps_are_never_crossed(refused, bridge, error):
    return False


@bug(Journal, "accepts", "stored", fault=_RESTART)
def the_store_is_ignored(accepts, journal, standing, rules):
    return False


@bug(Database, "_stored", "resets", fault=_RESTART)
def the_store_has_no_history(read, database, number, chunks, standing):
    standing = replace(standing, start=standing.stream, recoverable_after=MAX_REVISION)
    return read(database, number, chunks, standing)


def plant(name: str) -> None:
    owner, method, replacement, *_ = BUGS[name]
    real = getattr(owner, method)
    setattr(owner, method, lambda *args, **kwargs: replacement(real, *args, **kwargs))


if __name__ == "__main__":
    plant(sys.argv.pop(1))
    cli.main()
