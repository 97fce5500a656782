"""What a machine can ask of upstream, and the answers that it may get."""

from collections.abc import Callable
from typing import NamedTuple

from muxd.api.fields import Field
from muxd.api.record import Record
from muxd.api.resource import Resource, Traits
from muxd.api.upstream import Frame, UpstreamError
from muxd.core.cache import Listed
from muxd.core.source import Source

# kube-apiserver sends a bookmark two seconds before a watch times out, so this gets one in one.
SOLICITING_SECONDS = 3
# What a server answers that cannot list at exactly a revision, or no longer can.
NO_EXACT_LIST = (400, 410, 422)


class Find(NamedTuple):
    """Look the resource up in fresh discovery. Gives a Resource, or 404."""


class Describe(NamedTuple):
    """Gives the resource's Traits."""


class ListObjects(NamedTuple):
    """Gives Objects."""

    fields: tuple[Field, ...]
    exactly: int = 0


class ListIdentities(NamedTuple):
    """Gives Identities."""

    exactly: int = 0


class Watch(NamedTuple):
    """Gives Opened, lists of frames, and Done. Without `after`, it is a watch-list."""

    fields: tuple[Field, ...]
    after: int | None
    seconds: int


class Revision(NamedTuple):
    """Gives the current revision of a source's store, from a read that begins after this."""

    source: Source


class Readiness(NamedTuple):
    """Gives Done if the API server is ready."""


class Identify(NamedTuple):
    """Has the cluster's UID read, and gives Done."""


class Objects(NamedTuple):
    records: list[Record]
    revision: int  # Zero if the list has none.


class Identities(NamedTuple):
    by_key: Listed
    revision: int


class Opened: ...


class Done: ...


Frames = list[Frame]
Request = Find | Describe | ListObjects | ListIdentities | Watch | Revision | Readiness | Identify
Answer = Resource | Traits | Objects | Identities | int | Opened | Frames | Done | UpstreamError
Give = Callable[[Answer], None]
