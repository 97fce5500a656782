"""A YAML file as a tree of text, in which every value knows its file, line and key.

YAML's own typing is not used. It would make the namespace `no` false, and `010` eight.
"""

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from muxd.config.dialect import Loader, invalid, unseen_cause
from muxd.config.schema import ConfigError
from muxd.config.values import quote

T = TypeVar("T")

MAX_FILE_BYTES = 256 * 1024
_MAX_EXPANDED_BYTES = 4 * MAX_FILE_BYTES


@dataclass(frozen=True, slots=True)
class Value:
    node: yaml.Node
    file: Path
    key: str = ""

    @property
    def where(self) -> str:
        place = f"{self.file}:{self.node.start_mark.line + 1}"
        return f"{place}: {self.key}" if self.key else place

    @property
    def is_null(self) -> bool:
        return self.node.tag == "tag:yaml.org,2002:null"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"{self.where}: {problem}")

    def scalar(self, parse: Callable[[str], T]) -> T:
        if not isinstance(self.node, yaml.ScalarNode) or self.is_null:
            raise self._expected("a single value")
        try:
            return parse(self.node.value.strip())
        except ValueError as error:
            raise self.error(str(error)) from None

    def items(self) -> list["Value"]:
        if not self.is_list:
            raise self._expected("a list")
        return [Value(n, self.file, f"{self.key}[{i}]") for i, n in enumerate(self.node.value)]

    def mapping(self, known: Collection[str]) -> dict[str, "Value"]:
        if not self.is_mapping:
            raise self._expected("keys with values")
        entries: dict[str, Value] = {}
        for key_node, node in self.node.value:
            at_key = Value(key_node, self.file, self.key)
            key = at_key.scalar(str)
            if key not in known:
                raise at_key.error(f"unknown key {quote(key)}; {_suggest(key, known)}")
            if key in entries:
                raise at_key.error(f"duplicate key {quote(key)}")
            entries[key] = Value(node, self.file, f"{self.key}.{key}".lstrip("."))
        return entries

    def _expected(self, what: str) -> ConfigError:
        if isinstance(self.node, yaml.ScalarNode):
            found = "null" if self.is_null else quote(self.node.value)
        else:
            found = "keys with values" if self.is_mapping else "a list"
        return self.error(f"expected {what}, found {found}")


def _suggest(key: str, known: Collection[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(key[:100].lower(), by_lower, n=1)
    return f"did you mean {by_lower[near[0]]}?" if near else f"expected one of {', '.join(known)}"


def read_document(file: Path) -> Value | None:
    """The file's one document, or None if it is empty."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot read the configuration: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: expected at most {MAX_FILE_BYTES // 1024} KiB")
    try:
        documents = [Value(node, file) for node in yaml.compose_all(data, _Composer)]
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        # The parser quotes anchors in full, however long.
        cause = unseen_cause(error) or ", ".join(filter(None, (error.context, error.problem)))[:200]
        raise ConfigError(f"{file}{line}: invalid YAML: {cause}") from None
    except (yaml.YAMLError, ValueError):
        raise ConfigError(f"{file}: expected text in UTF-8, or in UTF-16 with a BOM") from None
    except RecursionError:
        raise ConfigError(f"{file}: invalid YAML: nested too deeply") from None
    documents = [document for document in documents if not document.is_null]
    if len(documents) > 1:
        raise documents[1].error("expected one YAML document, found another")
    return documents[0] if documents else None


class _Composer(Loader):
    """Refuses tags, and aliases that make a small file a large one."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._expanded = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            # Unquoted, the selector `!legacy` is a tag on an empty value, and would select all.
            raise invalid("a value that begins with '!' needs quotes", event.start_mark)
        before = self._expanded
        node: yaml.Node = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            # A node has no size yet if the alias is inside it, which makes it endless.
            self._expanded += self._sizes.get(node, _MAX_EXPANDED_BYTES)
        else:
            self._expanded += 1 + len(getattr(event, "value", ""))
            self._sizes[node] = self._expanded - before
        if self._expanded > _MAX_EXPANDED_BYTES:
            raise invalid("aliases expand to more than 1 MiB", event.start_mark)
        return node
