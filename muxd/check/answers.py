"""What a server answered, reduced to what the checks compare. Times are time.monotonic()."""

import re
import time
from dataclasses import dataclass, field
from typing import Any, Self

import msgspec

from muxd.api.record import key_of
from muxd.api.upstream import UpstreamError

_DECIMAL = re.compile(r"[1-9][0-9]{0,38}")
_canonical = msgspec.json.Encoder(order="sorted").encode


def revision_of(version: str) -> int:
    """A resourceVersion as a number, or 0 if it is opaque and so has no order."""
    return int(version) if _DECIMAL.fullmatch(version) else 0


class _Metadata(msgspec.Struct, rename="camel"):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """One state of one object."""

    namespace: str
    name: str
    uid: str
    version: str
    revision: int
    content: int  # A hash of all but the version, which a derived API may stamp as it likes.

    @classmethod
    def of(cls, obj: dict[str, Any]) -> Self:
        """Raises msgspec.ValidationError."""
        metadata = obj.get("metadata") or {}
        read = msgspec.convert(metadata, _Metadata)
        version = read.resource_version or ""
        # The items of a built-in list have no type, where the objects of its events do.
        bare = obj | {"apiVersion": "", "kind": "", "metadata": metadata | {"resourceVersion": ""}}
        names = read.namespace or "", read.name or "", read.uid or ""
        return cls(*names, version, revision_of(version), hash(_canonical(bare)))

    @property
    def key(self) -> str:
        return key_of(self.namespace, self.name)

    def is_same_object(self, other: "Item") -> bool:
        return self.uid == other.uid and bool(self.uid or self.content == other.content)


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    item: Item
    received: float
    ends_initial_events: bool = False

    def __str__(self) -> str:
        return " ".join(filter(None, (self.type, self.item.key, "at", self.item.version)))


@dataclass(eq=False)
class Listing:
    """A list, with its pages joined."""

    query: dict[str, str]
    table: bool = False  # Asked for as kubectl get does. Its items are only metadata.
    began: float = field(default_factory=time.monotonic)
    ended: float = 0.0
    items: dict[str, Item] = field(default_factory=dict)
    page_versions: list[str] = field(default_factory=list)
    size: int = 0  # Also counts rows that name no object.
    repeated: str = ""  # A key that came twice.
    whole: bool = False  # The server said that no page follows.
    error: UpstreamError | None = None

    @property
    def version(self) -> str:
        """Empty if a watch cannot start from it. To a watch, 0 means any version."""
        return next((version for version in self.page_versions[:1] if version != "0"), "")

    @property
    def revision(self) -> int:
        return revision_of(self.version)

    def __str__(self) -> str:
        asked = "&".join(f"{key}={value}" for key, value in self.query.items() if key != "limit")
        pages = len(self.page_versions)
        return (
            ("a Table" if self.table else "a list")
            + (f" with {asked}" if asked else "")
            + (f" in {pages} pages" if pages > 1 else "")
        )


@dataclass(eq=False)
class Watch:
    """A watch, which is filled in for as long as it runs."""

    start: str
    began: float = field(default_factory=time.monotonic)
    opened: float = 0.0  # When its headers came.
    ended: float = 0.0
    events: list[Event] = field(default_factory=list)
    by_key: dict[str, list[Event]] = field(default_factory=dict)
    error: UpstreamError | None = None
    malformed: str = ""  # What was wrong with the line that ended it.
    foreign: bool = False  # That line was sound, but for its object's kind.
    abandoned: bool = False  # It had more to say than is worth reading.

    def add(self, event: Event) -> None:
        self.events.append(event)
        if event.type != "BOOKMARK":
            self.by_key.setdefault(event.item.key, []).append(event)

    @property
    def changes(self) -> list[Event]:
        return [event for event in self.events if event.type != "BOOKMARK"]

    @property
    def end_bookmark(self) -> Event | None:
        return next((event for event in self.events if event.ends_initial_events), None)

    @property
    def is_open(self) -> bool:
        return bool(self.opened and not self.ended)

    @property
    def accepted(self) -> bool:
        return bool(self.opened and not self.refusal)

    @property
    def refusal(self) -> str:
        """How the server turned it down. To client-go, an empty close within a second is a no."""
        if self.by_key or self.end_bookmark or self.malformed or not self.ended:
            return ""
        lasted = self.opened and self.ended - self.opened >= 1
        if self.error and (self.error.status or not lasted):
            return str(self.error)
        return "" if lasted else "closed at once, with no event"

    @property
    def status(self) -> int:
        return self.error.status if self.error else 0

    def __str__(self) -> str:
        return f"a watch from {self.start}" if self.start else "a watch without a resourceVersion"
