"""Reads the manifest of `--write`, of which the checker makes copies."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

from muxd.api.resource import NAMESPACE_NAME, Resource
from muxd.api.upstream import one_line
from muxd.config import ConfigError
from muxd.config.dialect import TEXT_TAGS

_MAX_BYTES = 4 << 20
_VERSION = re.compile(r"[a-z0-9]+")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class _Metadata(msgspec.Struct):
    """All that a copy keeps. Owners would claim it, and finalizers would keep it."""

    namespace: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Loader(yaml.SafeLoader):
    """Leaves as text what kubectl does, where PyYAML would make a date or fail."""


for _tag in TEXT_TAGS:
    _Loader.add_constructor(_tag, lambda _, node: node.value)


@dataclass(frozen=True, slots=True)
class Template:
    version: str
    namespace: str
    body: dict[str, Any]  # Without a name.


@dataclass(frozen=True, slots=True)
class Manifest:
    file: Path
    objects: list[dict[str, Any]]

    def template(self, resource: Resource) -> Template:
        """The first object that is of this resource."""
        for obj in self.objects:
            group, _, version = obj["apiVersion"].rpartition("/")
            if (group, obj["kind"]) == (resource.group, resource.kind):
                break
        else:
            found = ", ".join(
                dict.fromkeys(f"{o['apiVersion']} {o['kind']!r}" for o in self.objects)
            )
            wanted = f"{resource.api_version} {resource.kind!r}"
            raise _error(self.file, f"{resource.name} needs a {wanted}, but it has only {found}")
        if not _VERSION.fullmatch(version):
            raise _error(self.file, f"apiVersion {obj['apiVersion']!r} names no version")
        try:
            kept = msgspec.convert(obj.get("metadata") or {}, _Metadata)
        except msgspec.ValidationError as error:
            raise _error(self.file, f"metadata: {error}") from None
        if kept.namespace and not NAMESPACE_NAME.fullmatch(kept.namespace):
            raise _error(self.file, f"{kept.namespace!r} is not a namespace")
        annotations = {k: v for k, v in (kept.annotations or {}).items() if k != _LAST_APPLIED}
        metadata = {"labels": kept.labels or {}, "annotations": annotations}
        body = {key: value for key, value in obj.items() if key != "status"}
        return Template(version, kept.namespace or "", body | {"metadata": metadata})


def read_manifest(file: Path) -> Manifest:
    """Raises ConfigError."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise _error(file, f"it is larger than {_MAX_BYTES >> 20} MiB")
        documents = _parse(data.decode(json.detect_encoding(data)))
        objects = [obj for document in documents for obj in _objects(file, _as_json(document))]
    except ConfigError:
        raise
    except OSError as error:
        raise _error(file, f"cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise _error(file, "it is not UTF-8 or UTF-16 text") from None
    except yaml.MarkedYAMLError as error:
        # Only the position: the parser's own message quotes the line, which may hold a secret.
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise _error(file, f"invalid YAML or JSON{where}") from None
    except yaml.YAMLError:
        raise _error(file, "it has a control character, which YAML and JSON forbid") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise _error(file, f"it cannot be sent as JSON: {error}") from None
    if not objects:
        raise _error(file, "it has no object")
    return Manifest(file, objects)


def _parse(text: str) -> list[object]:
    """JSON first, since YAML would refuse its tabs, and several values in a row."""
    values, rest = [], text.strip()
    try:
        while rest:
            value, end = json.JSONDecoder().raw_decode(rest)
            values.append(value)
            rest = rest[end:].lstrip()
    except ValueError:
        return list(yaml.load_all(text, _Loader))
    return values


def _as_json(document: object) -> object:
    """Also makes keys text."""
    if _size(document, {}) > 2 * _MAX_BYTES:
        raise ValueError("its aliases expand too far")
    return json.loads(json.dumps(document, allow_nan=False))


def _size(value: object, known: dict[int, int]) -> int:
    """About the length as JSON, without expanding an alias more than once."""
    if id(value) not in known:
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        if isinstance(parts, list | tuple):
            known[id(value)] = 1 + sum(_size(part, known) for part in parts)
        else:
            known[id(value)] = 1 + len(str(value))
    return known[id(value)]


def _objects(file: Path, document: object) -> Iterator[dict[str, Any]]:
    match document:
        case None:
            pass
        case [*items] | {"kind": "List", "items": [*items]}:
            for item in items:
                yield from _objects(file, item)
        case {"apiVersion": str(), "kind": str()} if isinstance(document, dict):
            yield document
        case _:
            raise _error(file, "expected Kubernetes objects, each with apiVersion and kind")


def _error(file: Path, problem: str) -> ConfigError:
    return ConfigError(f"{file}: {one_line(problem)}")
