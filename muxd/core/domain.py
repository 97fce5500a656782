"""Sources whose revisions are known to be comparable, and what they prove about each other."""

from collections import OrderedDict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from muxd.core.source import Source

# A frontier further behind than this needs another proof anyway.
_REMEMBERED_REVISIONS = 4096


class Domain:
    """One revision belongs to one resource, so an event at n rules out all others at n."""

    def __init__(self, founder: "Source") -> None:
        self.members = [founder]
        self.has_claims = False
        self._owners: OrderedDict[int, str] = OrderedDict()

    def absorb(self, other: "Domain") -> None:
        if other is not self:
            for member in other.members:
                member.domain = self
            self.members += other.members

    def claim(self, revision: int, storage: str) -> None:
        if len(self.members) == 1:
            return
        self._owners[revision], self.has_claims = storage, True
        if len(self._owners) > _REMEMBERED_REVISIONS:
            self._owners.popitem(last=False)
        for member in self.members:
            if revision - 1 in (member.frontier, member.sure):
                member.advance()

    def skip_others(self, frontier: int, storage: str) -> int:
        """Extend a frontier over the next revisions that are known to be other resources'."""
        while self._owners.get(frontier + 1, storage) != storage:
            frontier += 1
        return frontier
