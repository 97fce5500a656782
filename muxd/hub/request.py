"""What callers ask for, free of any transport."""

import enum
from dataclasses import dataclass

from muxd.core.resource import Resource


@dataclass(frozen=True, slots=True)
class Selection:
    resource: str | Resource  # A spelling, or what one has resolved to.
    namespaces: tuple[str, ...] = ()
    labels: str = ""
    fields: str = ""


class Order(enum.Enum):
    DEFAULT = enum.auto()  # By revision, except that one resource without revisions is accepted.
    REVISION = enum.auto()
    SOURCE = enum.auto()


@dataclass(frozen=True, slots=True)
class Fresh:
    """At the cluster's revision when the request arrived, or later."""


@dataclass(frozen=True, slots=True)
class AtLeast:
    revision: int = 0


@dataclass(frozen=True, slots=True)
class Exactly:
    revision: int


@dataclass(frozen=True, slots=True)
class Cursor:
    token: str


Consistency = Fresh | AtLeast | Exactly
# AtLeast begins with a snapshot. The others send only the changes after that point.
Start = Consistency | Cursor
