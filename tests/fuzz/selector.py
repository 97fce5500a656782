"""Label and field selectors. An input is two of them, on either side of its first `|`."""

import itertools

from muxd.api.selectors import MAX_SELECTOR_BYTES, FieldSelector, LabelSelector, SelectorError
from tests.fuzz.messages import assert_fit_to_show

SEEDS = [
    b"app=shop|app",
    b"tier in (web, db),env!=qa|tier notin (cache),env notin (qa)",
    b"example.com/owner==me,!legacy|legacy!=yes",
    b"size>3,size<10|size>1,size!=2",
    b"size in (4,007)|size<9223372036854775807",
    b"a in (,b),in in (in),c=|a notin (b,,c)",
    b"metadata.name=db,status.phase!=Running|spec.nodeName==",
    rb"reason=a\,b\=c\\|=,type!=",
]
WORDS = [b" in ", b" notin ", b"==", b"!=", b"(", b")", b",", b"|", b"<", b">", b"!", b"\\", b"\0"]
WORDS += [b"a.b/", b"9223372036854775808", b"x" * 62, "é".encode()]


def check(data):
    first, _, second = data.decode(errors="surrogateescape").partition("|")
    labels = [_parse(LabelSelector, text) for text in (first, second)]
    fields = [_parse(FieldSelector, text) for text in (first, second)]
    if None not in labels:
        _check_labels(*labels)
    if None not in fields:
        _check_fields(*fields)
    return any(labels + fields)


def _parse(kind, text):
    try:
        selector = kind.parse(text)
    except SelectorError as error:
        assert_fit_to_show(error, 2000)
        return None
    # Upstream is sent the printed form, and feeds are shared by equality.
    again = kind.parse(str(selector))
    assert again == selector and hash(again) == hash(selector)
    _check_limit(kind, text)
    return selector


def _check_limit(kind, text):
    filler = " " if kind is LabelSelector else ","  # Either means nothing at the start.
    try:
        kind.parse(filler * (MAX_SELECTOR_BYTES + 1 - len(text.encode(errors="replace"))) + text)
    except SelectorError as error:
        assert "longer than" in str(error)
    else:
        raise AssertionError("a selector over the limit was accepted")


def _check_labels(first, second):
    both = LabelSelector.parse(",".join(filter(None, (str(second), str(first)))))
    assert both.implies(first) and both.implies(second)
    implied = first.implies(second)

    values = {}
    for requirement in first.requirements + second.requirements:
        near = (str(requirement.bound + step) for step in (-1, 0, 1) if requirement.bound)
        values.setdefault(requirement.key, {None, "0", "other"}).update(requirement.values, near)
    for labels in _objects(values):
        assert both.matches(labels) == (first.matches(labels) and second.matches(labels))
        # Otherwise a narrowed source would answer a request in part.
        assert not (implied and first.matches(labels)) or second.matches(labels)


def _check_fields(first, second):
    both = FieldSelector.parse(f"{second},{first}")
    values = {}
    for term in first.terms + second.terms:
        values.setdefault(term.field, {"", "other"}).add(term.value)
    for fields in _objects(values):
        matches = both.matches(fields.get)
        assert matches == (first.matches(fields.get) and second.matches(fields.get))
        # Feeds are indexed by what `exact` says.
        assert not matches or all(both.exact(name) in (None, fields[name]) for name in fields)


def _objects(values):
    """Some of the ways to give each key one of its values, where None leaves it out."""
    choices = [sorted(some, key=repr) for some in values.values()]
    for chosen in itertools.islice(itertools.product(*choices), 40):
        yield {key: value for key, value in zip(values, chosen, strict=True) if value is not None}
