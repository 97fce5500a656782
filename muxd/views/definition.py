"""What a worker says about its view, and the functions that it runs for muxd."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec

from muxd.api.errors import Invalid, Unusable
from muxd.api.fields import Field
from muxd.api.record import Record
from muxd.api.request import Selection
from muxd.api.resource import Resource
from muxd.core.derived import MAX_NARROW_INPUT
from muxd.views.condition import Condition

_LABEL = r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?"
_PATH = re.compile(r"\w{1,63}(\.\w{1,63}){0,7}", re.ASCII)
_SPELLINGS = {
    "group": (
        r"(?=.{1,253}$)[a-z0-9][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*)+",
        "a domain name with a dot",
    ),
    "version": (_LABEL, "a lower-case name such as v1"),
    "plural": (_LABEL, "a lower-case name"),
    "kind": (r"[A-Z][A-Za-z0-9]{0,62}", "a name that begins with a capital"),
}
_MAX_FIELDS = 8


@dataclass(frozen=True, slots=True)
class Input:
    selection: Selection
    optional: bool = False
    deadline: float = 10.0

    @property
    def spelling(self) -> str:
        return str(self.selection.resource)


@dataclass(frozen=True, slots=True, kw_only=True)
class Definition:
    resource: Resource
    code_version: str
    inputs: tuple[Input, ...]  # The primary comes first.
    writable: bool = False
    fields: tuple[Field, ...] = ()
    wide: bool = False  # Its worker's SDK reads revisions past 64 bits.

    @property
    def digest(self) -> str:
        """Of all that can decide its changes. The state directory holds it."""
        resource, fields = self.resource, [field.name for field in self.fields]
        names = resource.api_version, resource.plural, resource.kind, resource.namespaced
        inputs = [
            (it.spelling, sorted(s.namespaces), str(s.labels), str(s.fields), it.optional)
            for it in self.inputs
            for s in [it.selection]
        ]
        content = names, self.code_version, inputs, self.writable, fields
        return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:32]

    def __post_init__(self) -> None:
        for part, (pattern, expected) in _SPELLINGS.items():
            if not re.fullmatch(pattern, text := getattr(self.resource, part)):
                raise Invalid(f"a view's {part} must be {expected}, not {text[:80]!r}")
        if not 0 < len(self.code_version) <= 200:
            raise Invalid("a view needs a code version, of up to 200 characters")
        if not all(0 < source.deadline <= 3600 for source in self.inputs):
            raise Invalid("an optional input's deadline must be positive, and at most an hour")
        names = [field.name for field in self.fields]
        if len(names) > _MAX_FIELDS or not all(map(_PATH.fullmatch, names)):
            raise Invalid(
                f"a view may have {_MAX_FIELDS} selectable fields, each like status.phase"
            )

    def require_readable(self, input_revision: int) -> None:
        """An older SDK would take each of the view's revisions for zero, and serve that."""
        if input_revision > MAX_NARROW_INPUT and not self.wide:
            raise Unusable(
                "this cluster's revisions take a view's past 64 bits, which the worker cannot "
                "read: upgrade its muxd SDK"
            )


class Failure(NamedTuple):
    """A function raised, or gave an answer that cannot be used."""

    message: str


class RawLookup(NamedTuple):
    input: str
    namespace: str
    name: str
    labels: str


class RawOutput(NamedTuple):
    body: bytes
    audience: Sequence[str]


# Decoded as they are read, which can be done once.
Related = Iterable[RawLookup] | Failure
Built = Iterable[RawOutput] | Failure


class Job(NamedTuple):
    """A primary, with what each of its lookups found and in which input."""

    primary: Record
    related: Sequence[tuple[str, Sequence[Record]]]


class Worker(Protocol):
    """Each call answers in the order asked. Several may be under way at once."""

    name: str

    async def related(self, primaries: Sequence[Record]) -> Iterator[Related]: ...

    async def build(self, jobs: Sequence[Job], absent: Sequence[str]) -> Iterator[Built]: ...

    async def on_error(self, failures: Sequence[tuple[Record, str]]) -> Iterator[Built]: ...

    def accept(self) -> None: ...

    def tell_built(self, revision: int, absent: Sequence[str]) -> None: ...

    def tell_problem(self, primary: str, message: str) -> None: ...

    def tell_condition(self, condition: Condition) -> None: ...
