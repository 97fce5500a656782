"""Which primary has which output, and the changes that follow when primaries are built again."""

from collections.abc import Iterator, Mapping, Sequence

from muxd.api.events import EventType
from muxd.views.outputs import Output

_Claim = tuple[str, Output]


class Ledger:
    """Of several primaries that claim one key, the lowest has it, so every replica agrees."""

    def __init__(self) -> None:
        self._keys: dict[str, list[str]] = {}  # By primary.
        self._claims: dict[str, dict[str, Output]] = {}  # By key, then by primary.
        self._contested: set[str] = set()
        self.conflicts_changed = False  # In the last update.

    def outputs(self) -> Iterator[Output]:
        return (claims[min(claims)] for claims in self._claims.values())

    def conflicts(self) -> dict[str, str]:
        """What each primary that has lost a key should be told."""
        lost: dict[str, str] = {}
        for key in self._contested:
            owner, *others = sorted(self._claims[key])
            lost |= dict.fromkeys(
                others, f"its output {key!r} is also claimed by {owner}, which has it"
            )
        return lost

    def update(
        self, built: Mapping[str, Sequence[Output]], *, rewritten: str | None
    ) -> list[tuple[EventType, Output]]:
        """Replace some primaries' outputs, and return the changes in key order.

        For a writable view, `rewritten` is the primary that changed, or empty. An output then
        also counts as changed if its primary did, or if it is now another primary's.
        """
        before: dict[str, _Claim | None] = {}
        for primary, outputs in built.items():
            old, new = self._keys.pop(primary, []), [output.key for output in outputs]
            before |= {key: self._owner(key) for key in (*old, *new) if key not in before}
            for key in old:
                del self._claims[key][primary]
            for output in outputs:
                self._claims.setdefault(output.key, {})[primary] = output
            if new:
                self._keys[primary] = new

        changes: list[tuple[EventType, Output]] = []
        self.conflicts_changed = not self._contested.isdisjoint(before)
        for key, was in sorted(before.items()):
            now = self._owner(key)
            if now is None:
                del self._claims[key]
            if now and len(self._claims[key]) > 1:
                self._contested.add(key)
                self.conflicts_changed = True
            else:
                self._contested.discard(key)
            if was and now and was[1].uid == now[1].uid:
                written = rewritten is not None and (now[0] == rewritten or now[0] != was[0])
                if written or was[1] != now[1]:
                    changes.append((EventType.MODIFIED, now[1]))
                continue
            if was:
                changes.append((EventType.DELETED, was[1]))
            if now:
                changes.append((EventType.ADDED, now[1]))
        return changes

    def _owner(self, key: str) -> _Claim | None:
        claims = self._claims.get(key)
        return (owner := min(claims), claims[owner]) if claims else None
