"""What field selectors see of an object.

A field is not a JSON path: `spec.hostNetwork=false` matches a Pod that lacks it, and a Job's
`status.successful` is stored as `status.succeeded`. So each is listed here.
"""

import functools
import sys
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


@functools.lru_cache(maxsize=256)
def extractor(fields: tuple[Field, ...]) -> Extractor:
    """A function that reads these fields from a body, skipping all the rest."""
    if not fields:
        return lambda _: _NONE
    paths = {field: [path.split(".") for path in field.paths or [field.name]] for field in fields}
    decode = msgspec.json.Decoder(_shape([path for some in paths.values() for path in some])).decode

    def extract(body: bytes) -> Mapping[str, str]:
        root, found = decode(body), {}
        for field, some in paths.items():
            text = ""
            for path in some:
                value = root
                for step in path:
                    value = value.get(step) if value else None
                text = text or _text(value)
            if text := text or field.default:
                found[field.name] = sys.intern(text)
        return found

    return extract


def _shape(paths: Sequence[Sequence[str]]) -> Any:
    """A type that decodes nothing but the paths."""
    members = {}
    for step in {path[0] for path in paths}:
        below = [path[1:] for path in paths if path[0] == step and path[1:]]
        members[step] = _shape(below) | None if below else Any
    return TypedDict("Shape", members, total=False)  # type: ignore[operator]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(value) if isinstance(value, str | int) else ""
