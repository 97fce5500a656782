"""What the cluster has said about itself, as far as muxd needs it to serve without the cluster."""

from collections import defaultdict
from collections.abc import Mapping

Changes = dict[tuple[str, str], bytes | None]  # By kind and key. None: it is gone.
# The kind that grants access. It is not taken from a store that may have missed a denial.
REVIEWS = "review"


class Facts:
    """The store keeps these across restarts. Whoever puts a kind owns its encoding and its size.

    All are forgotten when the API server's address leads to another cluster.
    """

    def __init__(self) -> None:
        self._known: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._changed: set[tuple[str, str]] | None = None  # Until a store asks.

    def of(self, kind: str) -> Mapping[str, bytes]:
        """By key, in the order of their last change in this process. It stays up to date."""
        return self._known[kind]

    def put(self, kind: str, key: str, value: bytes) -> None:
        if self._known[kind].get(key) != value:
            self._known[kind].pop(key, None)
            self._known[kind][key] = value
            self._touch(kind, key)

    def drop(self, kind: str, key: str) -> None:
        if self._known[kind].pop(key, None) is not None:
            self._touch(kind, key)

    def clear(self) -> None:
        for kind, known in self._known.items():
            for key in list(known):
                self.drop(kind, key)

    def take(self, *, everything: bool) -> Changes:
        """What has changed since the last call, or at the first, everything."""
        changed, self._changed = self._changed, set()
        if everything or changed is None:
            return {(kind, k): v for kind, known in self._known.items() for k, v in known.items()}
        return {(kind, key): self._known[kind].get(key) for kind, key in changed}

    def _touch(self, kind: str, key: str) -> None:
        if self._changed is not None:
            self._changed.add((kind, key))
