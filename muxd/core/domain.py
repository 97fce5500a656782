"""Sources whose revisions are known to be comparable, and so prove things about each other."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from muxd.core.progress import Claims

if TYPE_CHECKING:
    from muxd.core.source import Source


class Domain:
    """An event visits no other member, unless someone waits for one to pass its revision."""

    def __init__(self, founder: "Source") -> None:
        # In the order of their last changes, each with the highest of any member's until then.
        self.members = {founder: founder.log.newest}
        self._newest = founder.log.newest
        self.claims = Claims()
        self.head = 0  # The highest revision that a member's event or read has shown.
        # Rises when a member leaves, stops serving or gets a new version. Until then, what a
        # reader has checked about all of them still holds.
        self.upsets = 0
        self._awaited: dict[Source, int] = {}  # With the highest revision that was asked of each.
        self._most_awaited = 0  # At least the highest of those.

    def absorb(self, other: "Domain") -> None:
        if other is self:
            return
        joining, other.members = other.members, {}
        other.upsets += 1
        self.head = max(self.head, other.head)
        for member in joining:
            member.domain = self
            member.heed_claims()
            self.changed(member)
        for member, revision in other._awaited.items():
            self.expect(member, revision)
            member.observer.advanced()

    def leave(self, member: "Source") -> "Domain":
        """For a domain of its own."""
        del self.members[member]
        self.upsets += 1
        own = Domain(member)
        own.expect(member, self._awaited.pop(member, 0))
        return own

    def changed(self, member: "Source") -> None:
        """Its log has grown."""
        self._newest = max(self._newest, member.log.newest)
        self.members.pop(member, None)
        self.members[member] = self._newest

    def changed_after(self, revision: int) -> Iterator["Source"]:
        """Every member whose log goes past a revision, and perhaps a few more."""
        for member, newest in reversed(self.members.items()):
            if newest <= revision:
                return
            yield member

    def expect(self, member: "Source", revision: int) -> None:
        """Its observer is to hear of the claims that take it towards a revision."""
        if revision > self._awaited.get(member, 0):
            self._awaited[member] = revision
            self._most_awaited = max(self._most_awaited, revision)

    def expect_nothing(self, member: "Source") -> None:
        self._awaited.pop(member, None)

    def claim(self, revision: int, storage: str) -> None:
        if len(self.members) == 1:
            return
        if self.claims.is_full:
            for member in self.members:
                member.progress.catch_up()
            self.claims.forget_oldest()
        if revision <= self._most_awaited:
            self._most_awaited = max(self._awaited.values(), default=0)
            for member, awaited in self._awaited.items():
                if revision <= awaited and member.progress.may_stop_before(revision):
                    member.observer.advanced()
        self.claims.add(revision, storage)  # Last, or they would already be past it when asked.
