"""The checks of lists."""

from collections.abc import Iterator

from muxd.check.answers import Item, Listing
from muxd.check.evidence import Evidence, Sighting
from muxd.check.probe import PAGE, is_busy
from muxd.check.report import Verdict, count, failed, passed, skipped, unclear


def answered(evidence: Evidence) -> Verdict:
    first, closing = evidence.first, evidence.closing
    if first is None:
        errors = [str(listing.error) for listing in evidence.opening]
        return failed(
            "the resource cannot be listed", errors[-1] if errors else "no answer in time"
        )
    if evidence.closing_began and not evidence.last:
        waited, usual = evidence.ended - evidence.closing_began, first.ended - first.began
        if closing and not is_busy(closing[-1].error):
            return failed("the server stopped answering lists", str(closing[-1].error))
        if not closing and waited > max(evidence.pace.patience, 3 * usual):
            return failed("the server stopped answering lists", f"no answer in {waited:.0f} s")
    size = count(len(first.items), "object") + ("" if first.whole else " and more")
    return passed(f"{size} at {first.version}" if first.version else size)


def whole(evidence: Evidence) -> Verdict:
    witnesses = _Witnesses(evidence)
    # An impossible request may be ignored, and the first revision may well have been empty.
    hollow = [x for x in evidence.impossible if not x.items and x.version != "1"]
    for listing in (*evidence.lists, *hollow):
        for item, proof in witnesses.missing_from(listing):
            stamp = f"at {listing.version}" if listing.version else "with no resourceVersion"
            size = count(len(listing.items), "object")
            seen = f"{listing} answered 200 and {size} {stamp}, without {item.key}, {proof}"
            return _why_missing(item, listing, seen, evidence)

    if not any(evidence.lasting()):
        reason = "no object lasted through the run, so an empty list proves nothing"
        return skipped(f"{reason}; {evidence.hint}")
    sound = count(sum(not listing.error for listing in evidence.lists), "list")
    errors = sum(bool(x.error and x.error.status) for x in (*evidence.lists, *evidence.impossible))
    if not errors:
        return skipped(f"{sound} left nothing out, but no list could be made to fail")
    return passed(f"{sound} left nothing out, and {errors} that could not be answered said so")


def _why_missing(item: Item, listing: Listing, seen: str, evidence: Evidence) -> Verdict:
    if listing not in evidence.lists:
        return failed("a failed list is shown as empty", seen)
    if 0 < listing.revision < item.revision:
        return failed("a list that has to be current is stale", seen)
    if not listing.items:
        whether = "a failed list is shown as empty, or it is read from the wrong place"
        return unclear("a list is empty while objects exist", whether, seen, "tables")
    partial = "a partial list is shown as whole"
    if len(listing.page_versions) > 1:
        return failed(f"{partial}: its later pages lose objects", seen, "tables")
    if listing.size == int(listing.query.get("limit", PAGE)):
        return failed(f"{partial}: it stops at its limit, with no continue token", seen, "tables")
    return unclear(partial, "a part of it failed, or it is filtered", seen, "tables")


def are_sound(evidence: Evidence) -> bool:
    """Whether watches can be judged by the ordinary lists."""
    witnesses = _Witnesses(evidence)
    return not any(any(witnesses.missing_from(listing)) for listing in evidence.lists)


def paging(evidence: Evidence) -> Verdict:
    paged = [listing for listing in evidence.lists if len(listing.page_versions) > 1]
    for listing in paged:
        if listing.repeated:
            return failed("pages overlap", f"{listing} had {listing.repeated} twice", "tables")
        if len(versions := dict.fromkeys(listing.page_versions)) > 1:
            seen = f"{listing} was read at {' and '.join([*versions][:2])}"
            return failed("pages come from different revisions", seen, "tables")
    if paged:
        return passed(f"{paged[0]} had one resourceVersion, and no object twice")
    for listing in evidence.lists:
        if listing.error and listing.page_versions:
            return skipped(f"a second page was refused: {listing.error}")
    if evidence.first and len(evidence.first.items) < 2:
        return skipped(f"there are too few objects for two pages; {evidence.hint}")
    return skipped("the server gave no second page, and may ignore limit")


class _Witnesses:
    """Shows that an object existed while it was being listed, whatever others were writing."""

    def __init__(self, evidence: Evidence) -> None:
        self._sightings: dict[str, list[Sighting]] = {}
        for sighting in _sightings(evidence):
            self._sightings.setdefault(sighting.item.key, []).append(sighting)
        for key in evidence.deleted_keys():
            self._sightings.pop(key, None)
        self._changed = evidence.live.watch.by_key if evidence.live else {}
        self._created = {s.item.key: s.latest for s in reversed(evidence.written)}  # By us.
        self._beginning = evidence.first.revision if evidence.first else 0

    def missing_from(self, listing: Listing) -> Iterator[tuple[Item, str]]:
        for key in sorted(self._sightings.keys() - listing.items.keys()) if listing.whole else ():
            sightings = self._sightings[key]
            after = next((s for s in sightings if s.earliest > listing.ended), None)
            if after is None or self._created.get(key, 0) > listing.began:
                continue
            item = after.item
            is_older = 0 < item.revision <= listing.revision
            if listing.query.get("resourceVersion") == "0" and listing.revision and not is_older:
                continue  # It was allowed to be stale.
            for before in sightings:
                if self._may_lag(listing, before):
                    continue
                if before.latest < listing.began and before.item.is_same_object(item):
                    yield (
                        before.item,
                        f"seen before it by {before.source} and after it by {after.source}",
                    )
                    break
            else:
                if is_older and key not in self._changed:
                    yield item, f"which {after.source} then had, unchanged since {item.version}"

    def _may_lag(self, listing: Listing, sighting: Sighting) -> bool:
        """A server that reads from a cache owes only its own writes at once."""
        is_newer = sighting.item.revision > max(listing.revision, self._beginning)
        is_ours = sighting.item.key in self._created
        return bool(listing.revision) and is_newer and not is_ours


def _sightings(evidence: Evidence) -> Iterator[Sighting]:
    yield from evidence.written
    yield from evidence.fetched
    for listing in evidence.lists:
        began = 0.0 if "resourceVersion" in listing.query else listing.began
        for item in listing.items.values():
            yield Sighting(item, began, listing.ended, "a list")
    for watch in evidence.watches:
        for event in watch.changes:
            if event.type != "DELETED":
                # What a watch replays may be of any age.
                yield Sighting(
                    event.item, 0.0 if watch.start else watch.began, event.received, "a watch"
                )
