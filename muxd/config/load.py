"""Builds a `Config` from defaults, then a file, then flags."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muxd.api.selectors import LabelSelector
from muxd.config import values
from muxd.config.settings import (
    NAMES_BY_KEY,
    SETTINGS,
    Config,
    ConfigError,
    SettingError,
    SourceConfig,
    flag_of,
)

if TYPE_CHECKING:
    from muxd.config.document import Value


def load(file: Path | None = None, flags: Mapping[str, str] | None = None) -> Config:
    """`flags` has the text of each flag that was given, by field name. Raises ConfigError."""
    settings: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for name, value in _entries(file).items() if file else ():
        settings[name], origins[name] = _setting(name, value), value.where
    for name, text in (flags or {}).items():
        origins[name] = flag_of(name)
        try:
            settings[name] = SETTINGS[name].parse(text)
        except ValueError as error:
            raise ConfigError(f"{origins[name]}: {error}") from None
    try:
        return Config(**settings)
    except SettingError as error:
        origin = origins.get(error.name, flag_of(error.name))
        raise ConfigError(f"{origin}: {error.problem}") from None


def _entries(file: Path) -> dict[str, Value]:
    from muxd.config.document import read_document  # Client commands need not import YAML.

    document = read_document(file)
    entries = document.mapping(NAMES_BY_KEY) if document else {}
    # As in a manifest, null means unset. In a source it is an error, since unset selects all.
    return {NAMES_BY_KEY[key]: value for key, value in entries.items() if not value.is_null}


def _setting(name: str, value: Value) -> object:
    if name == "sources":
        return tuple(dict.fromkeys(map(_source, value.items())))
    parsed = value.scalar(SETTINGS[name].parse)
    return value.file.parent / parsed if isinstance(parsed, Path) else parsed


def _source(value: Value) -> SourceConfig:
    if not value.is_mapping:
        return SourceConfig(resource=value.scalar(values.resource))
    entries = value.mapping(("resource", "namespaces", "labelSelector", "marker"))
    if "resource" not in entries:
        raise value.error("expected the key resource")
    namespaces = entries["namespaces"].items() if "namespaces" in entries else []
    selector = entries.get("labelSelector")
    return SourceConfig(
        resource=entries["resource"].scalar(values.resource),
        namespaces=tuple(dict.fromkeys(item.scalar(values.namespace) for item in namespaces)),
        labels=selector.scalar(LabelSelector.parse) if selector else LabelSelector(),
        marker=entries["marker"].scalar(values.object_key) if "marker" in entries else "",
    )
