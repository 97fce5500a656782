"""What a watch from a resourceVersion has to deliver, going by the server's own lists.

Only where the client ends up counts. A derived API may fold several changes into one event, or
call a creation MODIFIED, and no informer is the worse for it.
"""

from collections import Counter
from dataclasses import dataclass, field

from muxd.check.answers import Event, Item, Listing, revision_of
from muxd.check.evidence import Evidence, Resume


@dataclass
class Account:
    changes_paid: int = 0
    deletions_paid: int = 0
    changes_owed: list[Item] = field(default_factory=list)
    deletions_owed: list[Item] = field(default_factory=list)

    @property
    def is_settled(self) -> bool:
        return not (self.changes_owed or self.deletions_owed)


def dated(listing: Listing) -> list[Item]:
    """The items whose version tells when they last changed, oldest first.

    Some servers stamp all items with the list's version, or with that of their own start.
    """
    uses = Counter(item.revision for item in listing.items.values())
    if set(uses) == {listing.revision}:
        return []
    items = [item for item in listing.items.values() if item.revision and uses[item.revision] == 1]
    return sorted(items, key=lambda item: item.revision)


def account(resume: Resume) -> Account:
    result, watch, target = Account(), resume.watch, resume.target
    start = revision_of(watch.start)
    if target is None or not watch.accepted or 0 < target.revision <= start:
        return result
    is_dated = {item.key for item in dated(target)}

    for key, item in target.items.items():
        if not _changed(item, resume, key in is_dated):
            continue
        events = watch.by_key.get(key, ())
        if any(_covers(event, item) or (start and key not in is_dated) for event in events):
            result.changes_paid += 1
        else:
            result.changes_owed.append(item)

    known = dict(resume.base or {})
    known |= {e.item.key: e.item for e in watch.changes if 0 < e.item.revision <= target.revision}
    for key in sorted(known.keys() - target.items.keys()) if target.whole else ():
        # The name may have come back, and gone again.
        uids = {event.item.uid for event in watch.by_key.get(key, ()) if event.type == "DELETED"}
        if uids & {known[key].uid, ""}:
            result.deletions_paid += 1
        else:
            result.deletions_owed.append(known[key])
    return result


def is_overdue(resume: Resume, evidence: Evidence) -> bool:
    """Whether what it still owes is lost, rather than on its way."""
    watch, target = resume.watch, resume.target
    if not (target and watch.is_open and evidence.has_waited(max(watch.opened, target.ended))):
        return False
    has_passed = any(0 < target.revision <= event.item.revision for event in watch.events)
    return has_passed or all(evidence.has_waited(e.received, 0.5) for e in watch.changes[-1:])


def _changed(item: Item, resume: Resume, is_dated: bool) -> bool:
    start = revision_of(resume.watch.start)
    if resume.base is None:
        # Nothing was created before revision 1, however the server stamps it.
        return item.revision > start > 0 and (is_dated or start == 1)
    old = resume.base.get(item.key)
    if old is None:
        return True
    return old.version != item.version and old.content != item.content


def _covers(event: Event, item: Item) -> bool:
    """Whether an event leaves a client with this state, or a later one."""
    seen = event.item
    return (
        event.type == "DELETED"
        or seen.version == item.version
        or seen.content == item.content
        or 0 < item.revision <= seen.revision
    )
