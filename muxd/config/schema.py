"""How one field of a dataclass defines a setting's default, its key and its flag."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_type_hints


class ConfigError(Exception):
    """The command cannot run as configured. The message is one line."""


class SettingError(ConfigError):
    """A value that parses, but cannot be used. Only the loader knows where it came from."""

    def __init__(self, name: str, problem: str) -> None:
        super().__init__(f"{name}: {problem}")
        self.name = name
        self.problem = problem


@dataclass(frozen=True, slots=True)
class Setting:
    """How a field is read from text. One with `help` is also a flag.

    A flag without a `metavar` is a switch, whose value is optional.
    """

    parse: Callable[[str], object]
    metavar: str = ""
    help: str = ""


def settings_of(kind: type) -> dict[str, Setting]:
    """By field name, inherited ones last. A structure, which only a file can give, has none."""
    hints = get_type_hints(kind, include_extras=True)
    names = sorted(hints, key=lambda name: name not in kind.__annotations__)
    return {n: hints[n].__metadata__[0] for n in names if hasattr(hints[n], "__metadata__")}


def require_together(config: object, problem: str, *names: str) -> None:
    missing = [name for name in names if not getattr(config, name)]
    if 0 < len(missing) < len(names):
        raise SettingError(missing[0], problem)
