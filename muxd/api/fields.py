"""What field selectors see of an object.

A field is not a JSON path: `spec.hostNetwork=false` matches a Pod that lacks it, and a Job's
`status.successful` is stored as `status.succeeded`. So each is listed here.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import msgspec

METADATA_FIELDS = ("metadata.name", "metadata.namespace")


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    paths: tuple[str, ...] = ()  # Where it is stored, if not at its name. The first set one wins.
    default: str = ""


def _fields(*entries: str | Field) -> tuple[Field, ...]:
    return tuple(Field(entry) if isinstance(entry, str) else entry for entry in entries)


_REFERENCE = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")

# By resource name. Whatever else upstream accepts is left to upstream.
BUILT_IN: Mapping[str, tuple[Field, ...]] = {
    "certificatesigningrequests.certificates.k8s.io": _fields("spec.signerName"),
    "events": _fields(
        *(f"involvedObject.{part}" for part in _REFERENCE),
        "reason",
        "reportingComponent",
        Field("source", ("source.component", "reportingComponent")),
        "type",
    ),
    "events.events.k8s.io": _fields(
        *(f"regarding.{part}" for part in _REFERENCE), "reason", "reportingController", "type"
    ),
    "jobs.batch": _fields(Field("status.successful", ("status.succeeded",), "0")),
    "namespaces": _fields("status.phase"),
    "nodes": _fields(Field("spec.unschedulable", default="false")),
    "pods": _fields(
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "spec.serviceAccountName",
        Field("spec.hostNetwork", default="false"),
        "status.phase",
        "status.podIP",
        "status.nominatedNodeName",
    ),
    "replicationcontrollers": _fields(Field("status.replicas", default="0")),
    "resourceslices.resource.k8s.io": _fields("spec.nodeName", "spec.driver"),
    "secrets": _fields("type"),
    "services": _fields("spec.clusterIP", "spec.type"),
}

Extractor = Callable[[bytes], Mapping[str, str]]
_NONE: Mapping[str, str] = {}
_SCALARS = (str, int)


@functools.lru_cache(maxsize=256)
def extractor(fields: tuple[Field, ...]) -> Extractor:
    """A function that reads these fields from a body, skipping all the rest."""
    if not fields:
        return lambda _: _NONE
    # Reversed, so that a field's first path overwrites its others.
    paths = [(f.name, path.split(".")) for f in fields for path in reversed(f.paths or [f.name])]
    defaults = {field.name: field.default for field in fields if field.default}
    decode = msgspec.json.Decoder(_shape([path for _, path in paths])).decode

    def extract(body: bytes) -> Mapping[str, str]:
        root, found = decode(body), defaults.copy()
        for name, path in paths:
            value = root
            for step in path:
                if (value := value.get(step)) is None:
                    break
            else:
                if isinstance(value, _SCALARS) and value != "":
                    found[name] = _text(value)
        return found

    return extract


def _shape(paths: Sequence[Sequence[str]]) -> Any:
    """A type that decodes nothing but the paths."""
    members = {}
    for step in {path[0] for path in paths}:
        below = [path[1:] for path in paths if path[0] == step and path[1:]]
        members[step] = _shape(below) | None if below else Any
    return TypedDict("Shape", members, total=False)  # type: ignore[operator]


@functools.lru_cache(maxsize=4096, typed=True)
def _text(value: str | int) -> str:
    """Cached so that objects share their strings. In Python 3.12, interning would keep them all."""
    return str(value).lower() if isinstance(value, bool) else str(value)
