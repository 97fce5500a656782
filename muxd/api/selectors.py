"""Label and field selectors, accepting and matching exactly what kube-apiserver does.

Selectors are values: parsing normalises them, so two spellings of one selector are equal, hash
alike and print alike. That is what lets subscribers share a feed. Matching costs by the object,
however long the selector.

>>> str(LabelSelector.parse("tier in (web), app==shop, env!=qa, env!=dev"))
'app=shop,env notin (dev,qa),tier=web'
"""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from muxd.api.work import Work, finish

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


_Admits = Callable[[str | None], bool]


@dataclass(frozen=True, slots=True)
class LabelSelector:
    """Requirements that must all hold. `LabelSelector()` has none and matches everything."""

    _text: str = ""
    requirements: tuple[Requirement, ...] = field(default=(), compare=False, repr=False)
    # For each key that an object must have, the requirement that says most about its value.
    demands: tuple[Requirement, ...] = field(default=(), compare=False, repr=False)
    _admits: Mapping[str, _Admits] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def parse(cls, text: str) -> LabelSelector:
        return finish(cls.parsing(text))

    @classmethod
    def parsing(cls, text: str) -> Work[LabelSelector]:
        _check_size("label", text)
        by_key: dict[str, list[Requirement]] = {}
        yield from _LabelParser(text).read_into(by_key)
        spelled: dict[str, Requirement] = {}
        demands, admits = [], {}
        for key in sorted(by_key):
            own = yield from _normalise(by_key.pop(key))
            spelled |= own
            strictest = yield from _strictest(own.values())
            admits[key] = _test(strictest)
            demands += [it for it in strictest if not it.admits(None)][:1]
        return cls(",".join(spelled), tuple(spelled.values()), tuple(demands), admits)

    def matches(self, labels: Mapping[str, str]) -> bool:
        if len(self._admits) <= len(labels):
            for key, admits in self._admits.items():  # noqa: SIM110 (twice as fast)
                if not admits(labels.get(key)):
                    return False
            return True
        for key, value in labels.items():
            if key in self._admits and not self._admits[key](value):
                return False
        return not self.demands or all(demand.key in labels for demand in self.demands)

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
        return self._text


def _normalise(requirements: Iterable[Requirement]) -> Work[dict[str, Requirement]]:
    """Those of one key by their text, sorted, with all excluded values gathered into one."""
    kept: dict[str, Requirement] = {}
    excluded: set[str] = set()
    for requirement in requirements:
        if requirement.operator is Operator.NOT_IN:
            excluded |= requirement.values
        else:
            kept[str(requirement)] = requirement
        yield
    if excluded:
        gathered = Requirement(requirement.key, Operator.NOT_IN, frozenset(excluded))
        kept[str(gathered)] = gathered
    return {text: kept[text] for text in sorted(kept)}


def _strictest(requirements: Iterable[Requirement]) -> Work[list[Requirement]]:
    """Of one key: one for each operator, which together say the same. Any `in` comes first."""
    kept: dict[Operator, Requirement] = {}
    for new in requirements:
        old, tighter = kept.get(new.operator, new), max if new.operator is Operator.ABOVE else min
        if new.operator is Operator.IN and old is not new:
            kept[new.operator] = Requirement(new.key, Operator.IN, old.values & new.values)
        else:
            kept[new.operator] = tighter(old, new, key=attrgetter("bound"))
        yield
    return sorted(kept.values(), key=lambda it: it.operator is not Operator.IN)


def _test(requirements: Sequence[Requirement]) -> _Admits:
    if len(requirements) > 1:
        return lambda value: all(it.admits(value) for it in requirements)
    (only,) = requirements
    return only.values.__contains__ if only.operator is Operator.IN else only.admits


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
        self._position, self._next = 0, _END
        self._take()

    def read_into(self, by_key: dict[str, list[Requirement]]) -> Work[None]:
        more = self._next != _END
        while more:
            requirement = yield from self._requirement()
            by_key.setdefault(requirement.key, []).append(requirement)
            more = self._accept(",")
            yield
        if self._next != _END:
            raise self._expected("',' or the end")

    def _requirement(self) -> Work[Requirement]:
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
            return Requirement(key, Operator.IN, (yield from self._set()))
        if self._accept("notin"):
            return Requirement(key, Operator.NOT_IN, (yield from self._set()))
        if self._accept(">"):
            return Requirement(key, Operator.ABOVE, bound=self._bound())
        if self._accept("<"):
            return Requirement(key, Operator.BELOW, bound=self._bound())
        raise self._expected("one of =, ==, !=, in, notin, < and >")

    def _key(self) -> str:
        if self._next in _NOT_WORDS:
            raise self._expected("a label key")
        key = self._take()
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
        value = self._take()
        if not _NAME.fullmatch(value):
            raise self._error(f"value {_quote(value)} must be {_NAME_RULE}")
        return value

    def _set(self) -> Work[frozenset[str]]:
        if not self._accept("("):
            raise self._expected("'('")
        values = {self._value()}
        while self._accept(","):
            yield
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

    def _take(self) -> str:
        taken, self._next = self._next, _END
        if token := _TOKEN.match(self._text, self._position):
            self._next, self._position = token[1], token.end()
        return taken

    def _accept(self, *tokens: str) -> bool:
        found = self._next in tokens
        if found:
            self._take()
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
        value = self.value.replace("\\", "\\\\").replace(",", r"\,").replace("=", r"\=")
        return f"{self.field}{'=' if self.equal else '!='}{value}"


_FIELD_TERM = re.compile(r"(?:[^\\,]|\\.?)++", re.DOTALL)
_FIELD_OPERATOR = re.compile(r"[!=]?=")
_FIELD_ESCAPE = re.compile(r"\\.?|=", re.DOTALL)


@dataclass(frozen=True, slots=True)
class FieldSelector:
    """Terms that must all hold. Which fields exist depends on the resource: the caller checks."""

    _text: str = ""
    terms: tuple[FieldTerm, ...] = field(default=(), compare=False, repr=False)
    # By field: the values that it must have, of which two are as hopeless as more, and must not.
    fields: Mapping[str, tuple[list[str], set[str]]] = field(
        default_factory=dict, compare=False, repr=False
    )

    @classmethod
    def parse(cls, text: str) -> FieldSelector:
        return finish(cls.parsing(text))

    @classmethod
    def parsing(cls, text: str) -> Work[FieldSelector]:
        _check_size("field", text)
        terms = set()
        for term in _FIELD_TERM.finditer(text):
            terms.add(_field_term(text, term[0]))
            yield
        # apimachinery reads an operator with nothing on either side as no term at all.
        return (yield from cls._of(sorted(term for term in terms if term.field or term.value)))

    @classmethod
    def named(cls, name: str) -> FieldSelector:
        return finish(cls._of([FieldTerm("metadata.name", name, equal=True)]))

    @classmethod
    def _of(cls, terms: Sequence[FieldTerm]) -> Work[FieldSelector]:
        fields: dict[str, tuple[list[str], set[str]]] = {}
        spelled = []
        for term in terms:
            wanted, unwanted = fields.setdefault(term.field, ([], set()))
            if not term.equal:
                unwanted.add(term.value)
            elif len(wanted) < 2:
                wanted.append(term.value)
            spelled.append(str(term))
            yield
        return cls(",".join(spelled), tuple(terms), fields)

    def exact(self, field: str) -> str | None:
        """A value that the field must have for the selector to match, if there is one."""
        return next(iter(self.fields[field][0]), None) if field in self.fields else None

    def matches(self, get: Callable[[str], str]) -> bool:
        """Whether an object matches, given the function that reads its fields."""
        for path, (wanted, unwanted) in self.fields.items():
            if (value := get(path)) in unwanted or wanted.count(value) != len(wanted):
                return False
        return True

    def __bool__(self) -> bool:
        return bool(self.fields)

    def __str__(self) -> str:
        return self._text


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
