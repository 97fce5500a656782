import doctest
import itertools
import random
import time

import pytest

from muxd.api import selectors
from muxd.api.selectors import FieldSelector, LabelSelector, SelectorError
from tests.harness.api import Api, ApiError

KEYS = ["a", "in", "example.com/n"]
VALUES = ["", "x", "notin", "7", "012"]
LABEL_SETS = [
    {key: value for key, value in zip(KEYS, values, strict=True) if value is not None}
    for values in itertools.product([None, *VALUES], repeat=len(KEYS))
]


def test_the_example_in_the_module_is_true():
    assert doctest.testmod(selectors) == (0, 1)


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("", {}, True),
        ("app", {"app": ""}, True),
        ("!app", {"app": ""}, False),
        ("app=", {}, False),
        ("app=", {"app": ""}, True),
        ("app!=shop", {}, True),
        ("app notin (shop,blog)", {"app": "blog"}, False),
        ("app in (shop,blog),!canary", {"app": "blog"}, True),
        ("app in (shop,blog),!canary", {"app": "blog", "canary": "1"}, False),
        ("shard>9", {"shard": "010"}, True),
        ("shard>9", {"shard": "9"}, False),
        ("shard>9", {"shard": "1_0"}, False),
        ("shard>9", {"shard": str(2**63)}, False),
        ("shard<9", {}, False),
    ],
)
def test_label_matching(text, labels, expected):
    assert LabelSelector.parse(text).matches(labels) is expected


@pytest.mark.parametrize(
    "spellings",
    [
        ["a=x", "a==x", " a = x ", "a in (x)", "a in(x,x)", "a=x,a=x"],
        ["a notin (x,y)", "a!=y,a!=x", "a notin (y),a!=x"],
        ["a=", "a in ()", "a in (,)"],
        ["a in (,x)", "a in (x,)", "a in (x,,x)"],
        ["a>7,!b", "! b,a > 007"],
        ["", " \t"],
    ],
)
def test_spellings_of_one_label_selector_are_one_value(spellings):
    [selector] = {LabelSelector.parse(text) for text in spellings}
    assert str(selector) == spellings[0]


def test_only_empty_selectors_are_false():
    assert not LabelSelector() and not FieldSelector()
    assert LabelSelector.parse("") == LabelSelector()
    assert FieldSelector.parse(",") == FieldSelector()
    assert LabelSelector.parse("!a") and FieldSelector.parse("a=")


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        (LabelSelector, "a=x,", "expected a label key, found the end"),
        (LabelSelector, "a\nb", "expected one of =, ==, !=, in, notin, < and >, found 'b'"),
        (LabelSelector, "!a=x", "expected ',' or the end, found '='"),
        (LabelSelector, "a in x", "expected '(', found 'x'"),
        (LabelSelector, "a in (x", "expected ',' or ')', found the end"),
        (LabelSelector, "Example.com/a", "prefix of key 'Example.com/a'"),
        (LabelSelector, "a_", "name in key 'a_'"),
        (LabelSelector, "a=\x1b[2J", r"value '\x1b[2J'"),
        (LabelSelector, "a=\ud800", r"value '\ud800'"),
        (LabelSelector, "a>x", "64-bit integer, not 'x'"),
        (LabelSelector, "a," * 9000, "longer than 16 KiB"),
        (FieldSelector, "a", "'a' has none of"),
        (FieldSelector, "a=b=c", "needs a backslash"),
        (FieldSelector, "a=b\\", "is not an escape"),
        (FieldSelector, "a=" + "é" * 9000, "longer than 16 KiB"),
    ],
    ids=lambda value: ascii(value)[:30] if isinstance(value, str) else "",
)
def test_errors_are_one_short_line_that_names_the_cause(kind, text, cause):
    with pytest.raises(SelectorError) as raised:
        kind.parse(text)
    message = str(raised.value)
    assert cause in message
    assert message.isprintable() and len(message) < 300


def test_the_longest_selectors_parse_quickly():
    started = time.process_time()
    assert len(LabelSelector.parse(",".join(f"k{i}" for i in range(2800))).requirements) == 2800
    assert LabelSelector.parse("a in (" + "," * 16001 + ")") == LabelSelector.parse("a=")
    assert not LabelSelector.parse(" " * 16384)
    assert FieldSelector.parse("a=" + "\\\\" * 8000).exact("a") == "\\" * 8000
    for text in ("a" * 16000 + "-/a", "a-" * 126 + "/a", "a>" + "0" * 16000 + "x"):
        with pytest.raises(SelectorError):
            LabelSelector.parse(text)
    assert time.process_time() - started < 1


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("a=x", ""),
        ("a=x,b", "a"),
        ("a=x", "a in (x,y),a!=z"),
        ("a in (x,y)", "a in (x,y,z)"),
        ("a!=x,a!=y", "a!=x"),
        ("!a", "a!=x"),
        ("a=8", "a>7"),
        ("a>8", "a>7,a,a notin (3,x)"),
        ("a<7", "a<8"),
    ],
)
def test_a_narrower_selector_implies_a_wider_one(narrow, wide):
    narrow, wide = LabelSelector.parse(narrow), LabelSelector.parse(wide)
    assert narrow.implies(wide)
    assert not wide.implies(narrow)


def test_implication_is_never_wrong():
    rng = random.Random(1)
    sample = {LabelSelector.parse(label_selector(rng)) for _ in range(400)}
    matched = {s: {i for i, labels in enumerate(LABEL_SETS) if s.matches(labels)} for s in sample}
    claims = [(a, b) for a, b in itertools.product(sample, repeat=2) if a.implies(b)]
    assert all(s.implies(s) for s in sample)
    assert len(claims) > 3 * len(sample)
    assert [(str(a), str(b)) for a, b in claims if not matched[a] <= matched[b]] == []


def test_field_terms():
    selector = FieldSelector.parse(r"spec.node!=,,metadata.name==a\,b\=c\\,spec.node!=")
    assert selector.terms == (("metadata.name", "a,b=c\\", True), ("spec.node", "", False))
    assert str(selector) == r"metadata.name=a\,b\=c\\,spec.node!="
    assert {selector} == {FieldSelector.parse(str(selector))}
    assert selector.exact("metadata.name") == "a,b=c\\"
    assert selector.exact("spec.node") is None
    assert selector.matches({"metadata.name": "a,b=c\\", "spec.node": "n"}.__getitem__)
    assert not selector.matches({"metadata.name": "a,b=c\\", "spec.node": ""}.__getitem__)


async def test_label_selectors_agree_with_kube_apiserver(api, namespace):
    rng = random.Random(2)
    objects = {f"o{i}": labels for i, labels in enumerate(rng.sample(LABEL_SETS, 30))}
    for name, labels in objects.items():
        metadata = {"name": name, "labels": labels}
        await api.create("configmaps", {"metadata": metadata}, namespace=namespace)
    await api.list("configmaps", namespace)  # a fresh read brings the watch cache up to date

    texts = [label_selector(rng) for _ in range(200)]
    texts += [damage(rng, label_selector(rng), " ,,()!=<>\t\0-_./aZ9é") for _ in range(600)]
    texts += [
        f"a in ({''.join(parts)})" for n in range(6) for parts in itertools.product(",x", repeat=n)
    ]
    for length in (63, 64):
        texts += ["k" * length, "a=" + "v" * length, "a>" + "0" * length, "p" * length + "/k"]
    texts += ["p" * 253 + "/k", "p" * 254 + "/k", f"a<{2**63 - 1}", f"a<{2**63}", "a>-1", "a>+1"]

    refused = 0
    for text in texts:
        theirs = await selected(api, "configmaps", namespace, labelSelector=text)
        try:
            selector = LabelSelector.parse(text)
        except SelectorError:
            assert theirs is None, repr(text)
            refused += 1
            continue
        ours = {name for name, labels in objects.items() if selector.matches(labels)}
        assert ours == theirs, repr(text)
        assert LabelSelector.parse(str(selector)) == selector
        assert ours == await selected(api, "configmaps", namespace, labelSelector=str(selector))
    assert 200 < refused < len(texts) - 200


async def test_field_selectors_agree_with_kube_apiserver(api, namespace):
    rng = random.Random(3)
    roles = "roles.rbac.authorization.k8s.io"  # their names may hold what needs escaping
    names = ["a", "b", "a,b", "a=b", "a\\", "!a", "a b"]
    for name in names:
        await api.create(roles, {"metadata": {"name": name}}, namespace=namespace)
    await api.list(roles, namespace)  # a fresh read brings the watch cache up to date

    def term() -> str:
        value = rng.choice(["", *names]).replace("\\", r"\\").replace(",", r"\,")
        field = rng.choice(["metadata.name"] * 9 + [""])
        return field + rng.choice(["=", "==", "!="]) + value.replace("=", r"\=")

    texts = [",".join(term() for _ in range(rng.randint(1, 2))) for _ in range(400)]
    refused = 0
    for text in ["=", "!=", *texts[:100], *(damage(rng, t, ",=!\\ a") for t in texts[100:])]:
        theirs = await selected(api, roles, namespace, fieldSelector=text)
        try:
            selector = FieldSelector.parse(text)
        except SelectorError:
            assert theirs is None, repr(text)
            refused += 1
            continue
        assert FieldSelector.parse(str(selector)) == selector
        if any(term.field != "metadata.name" for term in selector.terms):
            assert theirs is None, repr(text)
            continue
        ours = {name for name in names if selector.matches({"metadata.name": name}.__getitem__)}
        assert ours == theirs, repr(text)
        assert ours == await selected(api, roles, namespace, fieldSelector=str(selector))
    assert 30 < refused < 300


def label_selector(rng: random.Random) -> str:
    def requirement() -> str:
        key, values = rng.choice(KEYS), rng.sample(VALUES, rng.randint(0, 3))
        return rng.choice(
            [
                rng.choice(["", "!"]) + key,
                key + rng.choice(["=", "==", "!="]) + rng.choice(VALUES),
                f"{key} {rng.choice(['in', 'notin'])} ({','.join(values)})",
                key + rng.choice("<>") + rng.choice(["0", "7", "08", "12"]),
            ]
        )

    return ",".join(requirement() for _ in range(rng.randint(1, 3)))


def damage(rng: random.Random, text: str, alphabet: str) -> str:
    """Insert, replace or drop a character or two."""
    for _ in range(rng.randint(1, 2)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *alphabet]) + text[at + rng.randint(0, 1) :]
    return text


async def selected(api: Api, resource: str, namespace: str, **selector: str) -> set[str] | None:
    """The names that kube-apiserver selects, or None if it refuses the selector."""
    try:
        # "0" spares each request the wait for a fresh read.
        listed = await api.list(resource, namespace, resourceVersion=0, **selector)
    except ApiError as error:
        assert error.status == 400
        return None
    return {item["metadata"]["name"] for item in listed["items"]}
