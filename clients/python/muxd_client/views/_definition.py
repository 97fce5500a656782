"""What a view's author writes, and what the functions are given."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from muxd_client._query import Selection, encode_selections
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views._check import require, require_form, require_function, require_inputs

Manifest: TypeAlias = dict[str, Any]
_MAX_FIELDS = 8


@dataclass(frozen=True, slots=True)
class Input:
    """A resource that lookups can read.

    The view is built without an optional one while that is not installed, is forbidden, or has
    held the view back for `deadline` seconds.
    """

    selection: Selection | str
    _: KW_ONLY
    optional: bool = False
    deadline: float = 10.0

    def __post_init__(self) -> None:
        fits = isinstance(self.deadline, int | float) and 0 <= self.deadline <= 3600
        require(fits, f"an input's deadline must be 0 to 3600 seconds, not {self.deadline!r:.80}")


@dataclass(frozen=True, slots=True)
class Lookup:
    """Objects of one input, which is spelled as in the definition. What is left out means any."""

    input: str
    _: KW_ONLY
    namespace: str = ""
    name: str = ""
    labels: Mapping[str, str] | str = ""  # Labels that must all match, or a selector.

    @property
    def selector(self) -> str:
        if isinstance(self.labels, str):
            return self.labels
        pairs = sorted(self.labels.items())
        # Values often come from the primary, whose owner must not get to write a selector.
        if unsafe := [text for pair in pairs for text in pair if set(text) & set(",=!()<> \t\r\n")]:
            raise ValueError(f"{unsafe[0]!r} cannot be part of a label")
        return ",".join(f"{key}={value}" for key, value in pairs)


@dataclass(frozen=True, slots=True)
class Output:
    """An object with its audience: private strings that say who may see it."""

    object: Manifest
    audience: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = [self.audience] if isinstance(self.audience, str) else self.audience
        object.__setattr__(self, "audience", tuple(sorted(set(names))))


class Related:
    """What a primary's lookups found, as of one revision. Each call returns new copies."""

    def __init__(self, found: Sequence[tuple[str, Sequence[bytes]]], absent: Iterable[str]) -> None:
        self.absent = frozenset(absent)  # Optional inputs that the view is built without.
        self._found = found

    def __len__(self) -> int:
        return len(self._found)

    def __getitem__(self, index: int) -> list[Manifest]:
        """What one lookup found, in key order. The index is its place in `related`'s answer."""
        return [json.loads(raw) for raw in self._found[index][1]]

    def of(self, input: str) -> list[Manifest]:
        """What the lookups in one input found, in their order, each object once."""
        raws = (raw for name, objects in self._found if name == input for raw in objects)
        return [json.loads(raw) for raw in dict.fromkeys(raws)]


Outputs: TypeAlias = Iterable[Manifest | Output]


def _nothing_related(primary: Manifest) -> Iterable[Lookup]:
    return ()


@dataclass(frozen=True, slots=True, kw_only=True)
class ViewDefinition:
    """A resource computed from others. Its functions must be pure, and may be generators.

    Raises ConfigError if it could work on no cluster.
    """

    group: str
    version: str
    plural: str
    kind: str
    cluster_scoped: bool = False
    code_version: str  # Change it with the functions, so that no client mixes two versions.
    primary: Selection | str
    inputs: Sequence[Input | Selection | str] = ()
    related: Callable[[Manifest], Iterable[Lookup]] = _nothing_related
    build: Callable[[Manifest, Related], Outputs]
    # Stands in when either of the others fails. Required, since no outputs means a deletion.
    on_error: Callable[[Manifest, str], Outputs]
    writable: bool = False  # Send a primary's outputs again whenever it changes.
    selectable_fields: Sequence[str] = ()  # Such as "status.phase".

    def __post_init__(self) -> None:
        for field in ("inputs", "selectable_fields"):
            if isinstance(value := getattr(self, field), str | Selection | Input):
                object.__setattr__(self, field, (value,))
            elif not isinstance(value, Sequence):  # Checking would use a generator up.
                object.__setattr__(self, field, tuple(value or ()))
        for field in ("group", "version", "plural", "kind", "code_version"):
            require_form(field, getattr(self, field))
        few = len(self.selectable_fields) <= _MAX_FIELDS
        require(few, f"a view may have at most {_MAX_FIELDS} selectable_fields")
        for path in self.selectable_fields:
            require_form("selectable field", path)
        others = (input.selection if isinstance(input, Input) else input for input in self.inputs)
        require_inputs(self.name, [self.primary, *others])
        require_function("related", self.related, "primary")
        require_function("build", self.build, "primary", "related")
        require_function("on_error", self.on_error, "primary", "error")

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}"


def encode_definition(view: ViewDefinition) -> pb.ViewDefinition:
    inputs = (input if isinstance(input, Input) else Input(input) for input in view.inputs)
    return pb.ViewDefinition(
        group=view.group,
        version=view.version,
        plural=view.plural,
        kind=view.kind,
        cluster_scoped=view.cluster_scoped,
        code_version=view.code_version,
        primary=encode_selections([view.primary])[0],
        inputs=[
            pb.ViewInput(
                selection=encode_selections([input.selection])[0],
                optional=input.optional,
                deadline_seconds=input.deadline,
            )
            for input in inputs
        ],
        writable=view.writable,
        selectable_fields=view.selectable_fields,
        wide_revisions=True,
    )
