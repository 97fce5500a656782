"""All that one run saw."""

from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Self

from muxd.api.resource import Resource
from muxd.check.answers import Item, Listing, Watch
from muxd.check.attempts import Attempts, Deletion

TICK = 0.05

# Where a watch's start came from:
#   fresh   a list that had only just returned
#   list    a list some seconds earlier, as after a dropped connection
#   event   an event some seconds earlier, likewise
#   past    before the run: a listed object's version, or a number below the list's
Origin = Literal["fresh", "list", "event", "past"]


@dataclass(frozen=True, slots=True)
class Pace:
    limit: float  # For the whole of a read-only run.
    patience: float  # For an event that is due.
    listen: float  # For whatever may happen, between the first list and the last.

    @classmethod
    def within(cls, limit: float) -> Self:
        # 4 s outlast the 3 s after which kube-apiserver gives up on a future revision.
        return cls(limit, patience=limit / 3, listen=min(4, limit / 3))


@dataclass(eq=False)
class Resume:
    """A watch from a resourceVersion, which has to take its client from `base` to `target`."""

    origin: Origin
    watch: Watch
    base: dict[str, Item] | None  # None if the state at its start is not known.
    target: Listing | None = None


@dataclass(frozen=True, slots=True)
class Sighting:
    """An object existed at some moment between two times."""

    item: Item
    earliest: float
    latest: float
    source: str


@dataclass
class Evidence:
    resource: Resource
    pace: Pace
    hint: str  # How a user could give the checks more to judge.

    opening: list[Listing] = field(default_factory=list)  # The tries for `first`,
    closing: list[Listing] = field(default_factory=list)  # and for `last`.
    closing_began: float = 0.0
    first: Listing | None = None  # Before any watch.
    last: Listing | None = None  # After all writes.
    lists: list[Listing] = field(default_factory=list)  # Every ordinary one.
    impossible: list[Listing] = field(default_factory=list)  # Those that ought to be errors.
    tables: list[Listing] = field(default_factory=list)  # The tries with a limit.
    unpaged_table: Listing | None = None

    initial: list[Watch] = field(default_factory=list)  # Without a resourceVersion.
    watch_lists: list[Watch] = field(default_factory=list)
    resumes: list[Resume] = field(default_factory=list)  # The first is `live`.

    wrote: bool = False
    attempts: Attempts = field(default_factory=Attempts)
    deletion: Deletion = field(default_factory=Deletion)
    written: list[Sighting] = field(default_factory=list)
    fetched: list[Sighting] = field(default_factory=list)

    ticks: list[float] = field(default_factory=list)
    ended: float = 0.0

    @property
    def live(self) -> Resume | None:
        """The watch that followed the first list, and was open while the run lasted."""
        return self.resumes[0] if self.resumes else None

    @property
    def watches(self) -> list[Watch]:
        return [*self.initial, *(resume.watch for resume in self.resumes), *self.watch_lists]

    def resumed(self, *origins: Origin) -> list[Resume]:
        return [resume for resume in self.resumes if resume.origin in origins]

    def deleted_keys(self) -> set[str]:
        """Those that were deleted in the run. A derived object can return with its old UID."""
        before = self.first.revision if self.first else 0
        return {
            event.item.key
            for watch in self.watches
            for event in watch.events
            if event.type == "DELETED" and not 0 < event.item.revision <= before
        }

    def lasting(self) -> Iterator[Item]:
        """The objects that existed from the first list to the last."""
        deleted = self.deleted_keys()
        for key, item in self.first.items.items() if self.first else ():
            later = self.last.items.get(key) if self.last else None
            if later and later.is_same_object(item) and key not in deleted:
                yield item

    def has_waited(self, since: float, share: float = 1) -> bool:
        """Counted in ticks, because a pause of this process is not silence from the server."""
        return (len(self.ticks) - bisect(self.ticks, since)) * TICK >= share * self.pace.patience
