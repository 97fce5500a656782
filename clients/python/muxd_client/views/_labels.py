"""Kubernetes label selectors, to check a definition and for `evaluate`. muxd has its own."""

import re
from collections.abc import Callable, Mapping

Matcher = Callable[[Mapping[str, str]], bool]

_WORD = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]*/)?{_WORD}"
_VALUE = rf"\s*(?:{_WORD}\s*)?"
_TERM = re.compile(
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==?|!=|<|>)(?P<value>{_VALUE})"
    rf"|\s+(?P<word>in|notin)\s*\((?P<values>{_VALUE}(?:,{_VALUE})*)\))?",
    re.ASCII,
)
_COMMA_BETWEEN_TERMS = re.compile(r",(?![^(]*\))")


def parse(selector: str) -> Matcher:
    texts = _COMMA_BETWEEN_TERMS.split(selector) if selector.strip() else []
    terms = [_term(text.strip()) for text in texts]
    return lambda labels: all(term(labels) for term in terms)


def _term(text: str) -> Matcher:
    if not (term := _TERM.fullmatch(text)):
        raise ValueError(f"invalid label selector {text!r}")
    key = term["key"] or term["absent"]
    values = {value.strip() for value in (term["value"] or term["values"] or "").split(",")}
    match term["sign"] or term["word"]:
        case "=" | "==" | "in":
            return lambda labels: labels.get(key) in values
        case "!=" | "notin":
            return lambda labels: labels.get(key) not in values
        case "<" | ">" as sign:
            if not term["value"].strip().isdecimal():
                raise ValueError(f"invalid label selector {text!r}: {sign} needs an integer")
            bound, direction = int(term["value"]), 1 if sign == ">" else -1
            return lambda labels: (
                labels.get(key, "").isdecimal() and direction * (int(labels[key]) - bound) > 0
            )
    return lambda labels: (key in labels) != bool(term["absent"])
