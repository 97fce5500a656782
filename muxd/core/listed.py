"""What a list has brought, and how that differs from a source."""

from collections.abc import Collection, Mapping

from muxd.api.record import MAX_REVISION, Record
from muxd.api.resource import WHOLE, Part
from muxd.api.work import BigDict, Work, finish, pieces
from muxd.core.cache import Cache
from muxd.core.moment import RUN, Trail
from muxd.core.store import Store

Identity = tuple[str, int]  # An object's UID and revision.


class Objects:
    """A whole state, sorted as it arrives so that a source can take it over in one step."""

    def __init__(self) -> None:
        self.store = Store()
        self.revision = 0  # Zero if the list has none.
        self._newest = 0

    def add(self, record: Record) -> None:
        self.store.put(record)
        self._newest = max(self._newest, record.revision or MAX_REVISION + 1)

    def end(self, revision: int) -> "Objects":
        self.revision = revision
        return self

    @property
    def is_ordered(self) -> bool:
        return self.revision > 0 and self._newest <= self.revision


class Identities:
    """A metadata list. Once it has been through `tally`, only later events cost anything."""

    def __init__(self, by_key: Mapping[str, Identity], revision: int, part: Part = WHOLE) -> None:
        self.by_key, self.revision, self.part = by_key, revision, part
        # The range of revisions among its objects that the source lacked at first.
        self.oldest, self.newest = MAX_REVISION, 0
        self._cache: Cache | None = None
        self._trail: Trail | None = None
        self._differing = BigDict[str, None]()

    def differences(self, cache: Cache) -> Collection[str]:
        """The keys at which the cache has another state, as of a revision that its log covers."""
        finish(self.tally(cache))
        return self._differing.keys()

    def tally(self, cache: Cache) -> Work[None]:
        if cache is not self._cache:
            trail = cache.trail
            yield from self._compare(cache)
            self._cache, self._trail = cache, trail
        while self._trail and self._trail.next:
            change, self._trail = self._trail.next
            record = change.record
            if change.revision > self.revision:
                self._trail = None
            else:
                gone = change.deleted or not self.part.covers(record)
                held = None if gone else (record.uid, record.revision)
                if self.by_key.get(record.key) == held:
                    self._differing.pop(record.key, None)
                else:
                    self._differing[record.key] = None
            yield

    def _compare(self, cache: Cache) -> Work[None]:
        moment, listed, count = cache.at(self.revision), self.by_key.get, 0
        differing = self._differing = BigDict()
        for candidates in moment.runs(part := self.part):
            run = list(filter(part.covers, candidates)) if part.labels else candidates
            differing |= {r.key: None for r in run if listed(r.key) != (r.uid, r.revision)}
            count += len(run)
            yield
        if differing or count != len(self.by_key):
            for piece in pieces(self.by_key.items(), RUN):
                for key, (_, revision) in piece:
                    held = None if key in differing else (yield from moment.get(key))
                    if not held or (part.labels and not part.covers(held)):
                        differing[key] = None
                        self.oldest = min(self.oldest, revision)
                        self.newest = max(self.newest, revision)
                yield
