"""Label and field selectors, accepting and matching exactly what kube-apiserver does.

Selectors are values: parsing normalises them, so two spellings of one selector are equal, hash
alike and print alike. That is what lets subscribers share a feed.

>>> str(LabelSelector.parse("tier in (web), app==shop, env!=qa, env!=dev"))
'app=shop,env notin (dev,qa),tier=web'
"""

from __future__ import annotations

import enum
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

MAX_SELECTOR_BYTES = 16 * 1024


class SelectorError(ValueError):
    """The text is not a selector. The message is one line, fit to show to its author."""


class Operator(enum.Enum):
    """`=` and `!=` are `in` and `notin` with one value."""

    EXISTS = enum.auto()
    ABSENT = enum.auto()
    IN = enum.auto()
    NOT_IN = enum.auto()
    ABOVE = enum.auto()
    BELOW = enum.auto()


@dataclass(frozen=True, slots=True)
class Requirement:
    """A condition on one label."""

    key: str
    operator: Operator
    values: frozenset[str] = frozenset()  # for IN and NOT_IN
    bound: int = 0  # for ABOVE and BELOW

    def admits(self, value: str | None) -> bool:
        """Whether the label may have this value. None stands for a missing label."""
        operator = self.operator
        if operator is Operator.IN:
            return value in self.values
        if operator is Operator.NOT_IN:
            return value not in self.values
        if value is None:
            return operator is Operator.ABSENT
        if operator is Operator.EXISTS or operator is Operator.ABSENT:
            return operator is Operator.EXISTS
        number = _int64(value)
        if number is None:
            return False
        return number > self.bound if operator is Operator.ABOVE else number < self.bound

    def implies(self, other: Requirement) -> bool:
        if self.key != other.key:
            return False
        match self.operator, other.operator:
            case Operator.IN, _:
                return all(map(other.admits, self.values))
            case Operator.ABSENT, _:
                return other.admits(None)
            case Operator.NOT_IN, Operator.NOT_IN:
                return self.values >= other.values
            case Operator.ABOVE, Operator.ABOVE:
                return self.bound >= other.bound
            case Operator.BELOW, Operator.BELOW:
                return self.bound <= other.bound
            case Operator.NOT_IN, _:
                return False
            case _, Operator.NOT_IN:
                return not any(map(self.admits, other.values))
            case _:
                return other.operator is Operator.EXISTS

    def __str__(self) -> str:
        # Sorting puts an empty value first, the one place where every server version takes it.
        key, values = self.key, ",".join(sorted(self.values))
        single = len(self.values) == 1
        match self.operator:
            case Operator.EXISTS:
                return key
            case Operator.ABSENT:
                return f"!{key}"
            case Operator.IN:
                return f"{key}={values}" if single else f"{key} in ({values})"
            case Operator.NOT_IN:
                return f"{key}!={values}" if single else f"{key} notin ({values})"
            case Operator.ABOVE:
                return f"{key}>{self.bound}"
            case Operator.BELOW:
                return f"{key}<{self.bound}"


@dataclass(frozen=True, slots=True)
class LabelSelector:
    """Requirements that must all hold. `LabelSelector()` has none and matches everything."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def parse(cls, text: str) -> LabelSelector:
        _check_size("label", text)
        return cls(_normalise(_LabelParser(text).requirements()))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:
            if not requirement.admits(labels.get(requirement.key)):
                return False
        return True

    def implies(self, other: LabelSelector) -> bool:
        """True only if `other` matches whatever this matches.

        False is not a disproof: each of the other's requirements must follow from a single one
        of ours, so conclusions that take two are missed.
        """
        return all(
            any(ours.implies(theirs) for ours in self.requirements) for theirs in other.requirements
        )

    def __bool__(self) -> bool:
        return bool(self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def _normalise(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Sort, drop repeats, and gather the excluded values of each key into one requirement."""
    kept: set[Requirement] = set()
    excluded: dict[str, set[str]] = {}
    for requirement in requirements:
        if requirement.operator is Operator.NOT_IN:
            excluded.setdefault(requirement.key, set()).update(requirement.values)
        else:
            kept.add(requirement)
    kept.update(Requirement(key, Operator.NOT_IN, frozenset(v)) for key, v in excluded.items())
    return tuple(sorted(kept, key=lambda requirement: (requirement.key, str(requirement))))


# As in apimachinery's lexer, a NUL right after a token is skipped and any other ends the text.
_TOKEN = re.compile(r"[ \t\r\n]*+([=!]=|[=!(),<>]|[^=!(),<> \t\r\n\0]+)\0?")
_END = ""
_NOT_WORDS = frozenset({"==", "!=", *"=!(),<>", _END})

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")


class _LabelParser:
    """Recursive descent. `in` and `notin` are keywords only where an operator is due."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens: deque[str] = deque()
        position = 0
        while token := _TOKEN.match(text, position):
            self._tokens.append(token[1])
            position = token.end()

    def requirements(self) -> Iterator[Requirement]:
        if self._next == _END:
            return
        yield self._requirement()
        while self._accept(","):
            yield self._requirement()
        if self._next != _END:
            raise self._expected("',' or the end")

    def _requirement(self) -> Requirement:
        if self._accept("!"):
            return Requirement(self._key(), Operator.ABSENT)
        key = self._key()
        if self._next in (",", _END):
            return Requirement(key, Operator.EXISTS)
        if self._accept("=", "=="):
            return Requirement(key, Operator.IN, frozenset({self._value()}))
        if self._accept("!="):
            return Requirement(key, Operator.NOT_IN, frozenset({self._value()}))
        if self._accept("in"):
            return Requirement(key, Operator.IN, self._set())
        if self._accept("notin"):
            return Requirement(key, Operator.NOT_IN, self._set())
        if self._accept(">"):
            return Requirement(key, Operator.ABOVE, bound=self._bound())
        if self._accept("<"):
            return Requirement(key, Operator.BELOW, bound=self._bound())
        raise self._expected("one of =, ==, !=, in, notin, < and >")

    def _key(self) -> str:
        if self._next in _NOT_WORDS:
            raise self._expected("a label key")
        key = self._tokens.popleft()
        prefix, slash, name = key.rpartition("/")
        if slash and (len(prefix) > 253 or not all(map(_DNS_LABEL.fullmatch, prefix.split(".")))):
            raise self._error(f"the prefix of key {_quote(key)} must be a lowercase DNS name")
        if not _NAME.fullmatch(name):
            raise self._error(f"the name in key {_quote(key)} must be {_NAME_RULE}")
        return key

    def _value(self) -> str:
        """The next value, which is empty if no word comes next."""
        if self._next in _NOT_WORDS:
            return ""
        value = self._tokens.popleft()
        if not _NAME.fullmatch(value):
            raise self._error(f"value {_quote(value)} must be {_NAME_RULE}")
        return value

    def _set(self) -> frozenset[str]:
        if not self._accept("("):
            raise self._expected("'('")
        values = {self._value()}
        while self._accept(","):
            # Kubernetes 1.34 takes commas in pairs, and wants more after a pair: it accepts
            # `(a,)` and `(a,,,)`, but not `(a,,)`. apimachinery 0.37 accepts that too.
            if self._accept(","):
                values.add("")
                if self._next == ")":
                    raise self._expected("a value after ',,'")
                if self._next == ",":
                    continue
            values.add(self._value())
        if not self._accept(")"):
            raise self._expected("',' or ')'")
        return frozenset(values)

    def _bound(self) -> int:
        value = self._value()
        bound = _int64(value)
        if bound is None:
            raise self._error(f"< and > need a 64-bit integer, not {_quote(value)}")
        return bound

    @property
    def _next(self) -> str:
        return self._tokens[0] if self._tokens else _END

    def _accept(self, *tokens: str) -> bool:
        found = self._next in tokens
        if found:
            self._tokens.popleft()
        return found

    def _expected(self, what: str) -> SelectorError:
        found = "the end" if self._next == _END else _quote(self._next)
        return self._error(f"expected {what}, found {found}")

    def _error(self, cause: str) -> SelectorError:
        return _invalid("label", self._text, cause)


def _int64(text: str) -> int | None:
    """Read an integer as Go does. `int` would also take `1_000`, spaces and other scripts."""
    match = _INTEGER.fullmatch(text)
    if match is None:
        return None
    number = int(match[1] + match[2])
    return number if -(2**63) <= number < 2**63 else None


class FieldTerm(NamedTuple):
    field: str
    value: str
    equal: bool

    def __str__(self) -> str:
        value = re.sub(r"[\\,=]", r"\\\g<0>", self.value)
        return f"{self.field}{'=' if self.equal else '!='}{value}"


_FIELD_TERM = re.compile(r"(?:[^\\,]|\\.?)++", re.DOTALL)
_FIELD_OPERATOR = re.compile(r"[!=]?=")
_FIELD_ESCAPE = re.compile(r"\\.?|=", re.DOTALL)


@dataclass(frozen=True, slots=True)
class FieldSelector:
    """Terms that must all hold. Which fields exist depends on the resource: the caller checks."""

    terms: tuple[FieldTerm, ...] = ()

    @classmethod
    def parse(cls, text: str) -> FieldSelector:
        _check_size("field", text)
        terms = {_field_term(text, term) for term in _FIELD_TERM.findall(text)}
        # apimachinery reads an operator with nothing on either side as no term at all.
        return cls(tuple(sorted(term for term in terms if term.field or term.value)))

    def exact(self, field: str) -> str | None:
        """A value that the field must have for the selector to match, if there is one."""
        return next((term.value for term in self.terms if term.equal and term.field == field), None)

    def matches(self, get: Callable[[str], str]) -> bool:
        """Whether an object matches, given the function that reads its fields."""
        return all((get(field) == value) == equal for field, value, equal in self.terms)

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))


def _field_term(text: str, term: str) -> FieldTerm:
    def unescape(match: re.Match[str]) -> str:
        if match[0] == "=":
            raise _invalid("field", text, "'=' in a value needs a backslash before it")
        if match[0] not in (r"\\", r"\,", r"\="):
            raise _invalid("field", text, f"{match[0]!r} is not an escape")
        return match[0][1]

    operator = _FIELD_OPERATOR.search(term)
    if operator is None:
        raise _invalid("field", text, f"{_quote(term)} has none of =, == and !=")
    value = _FIELD_ESCAPE.sub(unescape, term[operator.end() :])
    return FieldTerm(term[: operator.start()], value, equal=operator[0] != "!=")


def _check_size(kind: str, text: str) -> None:
    if len(text[: MAX_SELECTOR_BYTES + 1].encode(errors="replace")) > MAX_SELECTOR_BYTES:
        raise _invalid(kind, text, f"longer than {MAX_SELECTOR_BYTES // 1024} KiB")


def _invalid(kind: str, text: str, cause: str) -> SelectorError:
    return SelectorError(f"invalid {kind} selector {_quote(text)}: {cause}")


def _quote(text: str) -> str:
    """Show untrusted text on one short line."""
    return repr(text) if len(text) <= 80 else f"{text[:80]!r}..."
