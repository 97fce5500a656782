"""Which primary has which output, and what each input revision changes about that."""

from collections.abc import Iterator, Mapping

from muxd.api.events import EventType
from muxd.api.work import BigDict, BigList, Work
from muxd.views.outputs import Output
from muxd.views.pace import in_order


class Ledger:
    """Of several primaries that claim one key, the lowest has it, so every replica agrees."""

    def __init__(self) -> None:
        self._keys = BigDict[str, tuple[str, ...]]()  # By primary.
        self._claims = BigDict[str, dict[str, Output]]()  # By key, then by primary.
        self._before = BigDict[str, Output | None]()  # Of each key put since the last `settle`.
        self._contested: dict[str, None] = {}
        self.conflicts_changed = False  # In the last `settle`.
        self.digest = 0  # Of all the outputs, as of then.

    def outputs(self) -> Iterator[Output]:
        return (claims[min(claims)] for claims in self._claims.values())

    def conflicts(self) -> Work[dict[str, str]]:
        """What each primary that has lost a key should be told."""
        lost = BigDict[str, str]()
        for key in self._contested:
            owner = min(self._claims[key])
            why = f"its output {key!r} is also claimed by {owner}, which has it"
            for primary in self._claims[key]:
                if primary != owner:
                    lost[primary] = why
                yield
        return lost

    def put(self, primary: str, outputs: Mapping[str, Output]) -> Work[None]:
        """Replace a primary's outputs."""
        before, claims = self._before, self._claims
        for key, output in outputs.items():
            if key not in before:
                before[key] = self._owned(key)
            claims.setdefault(key, {})[primary] = output
            yield
        for key in self._keys.pop(primary, ()):
            if key not in outputs:
                if key not in before:
                    before[key] = self._owned(key)
                del claims[key][primary]
            yield
        if outputs:
            self._keys[primary] = tuple(outputs)

    def settle(self, *, rewritten: str | None) -> Work[list[tuple[EventType, Output]]]:
        """The changes since the last call, in key order.

        For a writable view, `rewritten` is the primary that changed, or empty. An output then
        also counts as changed if its primary did, or if it is now another primary's.
        """
        changes = BigList[tuple[EventType, Output]]()
        before, self._before = self._before, BigDict()
        self.conflicts_changed = False
        for key in (yield from in_order(before)):
            was, now = before.pop(key), self._owned(key)
            if now is None:
                del self._claims[key]
            if now and len(self._claims[key]) > 1:
                self._contested[key], self.conflicts_changed = None, True
            elif key in self._contested:
                del self._contested[key]
                self.conflicts_changed = True
            if differs := not (was and now) or now.differs_from(was):
                self.digest += (now.digest if now else 0) - (was.digest if was else 0)
                self.digest %= 2**64
            if was and now and was.uid == now.uid:
                written = now.primary == rewritten or now.primary != was.primary
                if (written and rewritten is not None) or differs:
                    changes.append((EventType.MODIFIED, now))
            else:
                if was:
                    changes.append((EventType.DELETED, was))
                if now:
                    changes.append((EventType.ADDED, now))
            yield
        return changes

    def _owned(self, key: str) -> Output | None:
        claims = self._claims.get(key)
        return claims[min(claims)] if claims else None
