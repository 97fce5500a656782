"""What the Python SDK refuses as a view is defined, and the one-to-one view."""

import contextlib
import random
from dataclasses import replace

import pytest

from muxd.api.errors import Invalid
from muxd.api.selectors import FieldSelector, LabelSelector, SelectorError
from muxd.rpc.derive import _definition
from muxd_client import ConfigError, FailedPreconditionError, Selection
from muxd_client.views import ERROR_ANNOTATION, AsyncWorker, Input, Output, evaluate, one_to_one
from muxd_client.views._definition import encode_definition
from tests.harness.wait import until
from tests.views.apps import APPS

NAMES = {"group": "test.example", "version": "v1", "plural": "keys", "kind": "Key"}
METADATA = {"namespace": "a", "name": "s", "labels": {"k": "v"}}
SECRET = {"metadata": METADATA | {"annotations": {"note": "hunter2"}}, "data": {"p": "hunter2"}}
FAILED = {ERROR_ANNOTATION: "this object could not be derived"}


async def waits(primary, related):
    return []


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"group": "apps"}, "group must be a domain name with a dot, not 'apps'"),
        ({"kind": "\x1b[2J" * 1000}, "kind must be"),
        ({"code_version": 1}, "code_version must be a string"),
        ({"selectable_fields": ".status.phase"}, "selectable field must be a path"),
        ({"primary": ""}, "resource must be"),
        ({"primary": Input("pods")}, "must be a resource or a Selection"),
        ({"primary": Selection("pods", namespaces="a,b")}, "namespace must be"),
        ({"primary": Selection("pods", label_selector={"a": "b"})}, "must be strings"),
        ({"primary": Selection("pods", label_selector="a in b")}, "'pods': invalid label selector"),
        ({"primary": Selection("pods", label_selector="a>b")}, "needs an integer"),
        ({"inputs": [Selection("pods", field_selector="a")]}, "'pods': invalid field selector"),
        ({"inputs": [Input("configmaps")]}, "'configmaps' is named twice"),
        ({"inputs": [APPS.name]}, "an input of itself"),
        ({"inputs": ["events"]}, "'events' cannot be an input"),
        ({"on_error": None}, "on_error must be a function"),
        ({"build": lambda primary: []}, r"build must be a function of \(primary, related\)"),
        ({"build": waits}, "build cannot be async"),
    ],
)
def test_a_definition_that_cannot_work_fails_as_it_is_made(changes, why):
    with pytest.raises(ConfigError, match=why) as refusal:
        replace(APPS, **changes)
    assert str(refusal.value).isprintable() and len(str(refusal.value)) < 300


@pytest.mark.parametrize("deadline", [-1, 3601, float("nan"), "10s"])
def test_so_does_a_deadline(deadline):
    with pytest.raises(ConfigError, match="deadline must be"):
        Input("secrets", optional=True, deadline=deadline)


def test_checking_does_not_use_up_the_inputs():
    view = replace(APPS, inputs=iter(["secrets"]), selectable_fields=iter(["a"]))
    assert (view.inputs, view.selectable_fields) == (("secrets",), ("a",))


def accepts(refusal, make, *arguments, **keywords):
    with contextlib.suppress(refusal):
        make(*arguments, **keywords)
        return True
    return False


def test_the_sdk_and_the_daemon_agree_on_names_and_limits():
    texts = ["", "a", "A", "1", "a.b", "a..b", "a-", "a_b", "é", "a.b\n", ".".join("a" * 9)]
    texts += [first + "a" * n for first in ("a", "A", "a.") for n in (62, 63, 199, 200, 251, 252)]
    cases = [(part, text) for part in (*NAMES, "code_version") for text in texts]
    cases += [("selectable_fields", paths) for paths in ("a" * 8, "a" * 9, *zip(texts))]
    for part, value in cases:
        message = encode_definition(APPS)
        if part == "selectable_fields":
            message.selectable_fields[:] = value = list(value)
        else:
            setattr(message, part, value)
        by_sdk = accepts(ConfigError, replace, APPS, **{part: value})
        assert by_sdk == accepts(Invalid, _definition, message), (part, value)


@pytest.mark.parametrize(
    ("part", "parse"),
    [("label_selector", LabelSelector.parse), ("field_selector", FieldSelector.parse)],
)
def test_the_sdk_refuses_no_selector_that_the_daemon_takes(part, parse):
    words = [*"aa1,,=!()<> \t\\", "a.b/c", "==", "!=", " in ", "notin", "(a,", "_", "é"]
    chance = random.Random(1)
    texts = {"".join(chance.choices(words, k=chance.randint(1, 6))) for _ in range(20_000)}
    sound = [text for text in texts if accepts(SelectorError, parse, text)]
    assert len(sound) > 300
    for text in sound:
        replace(APPS, primary=Selection("pods", **{part: text}))


def keys(function, **more):
    return one_to_one(function, **NAMES, code_version="1", **{"primary": "secrets"} | more)


@pytest.mark.parametrize("given", [{}, {"metadata": None}, {"metadata": {"name": "s"}}])
def test_one_to_one_fills_in_the_name_and_namespace(given):
    output = given | {"n": 1}
    result = evaluate(keys(lambda _: output), {"secrets": [SECRET]})
    assert result.objects["a/s"]["metadata"] == {"namespace": "a", "name": "s"}
    assert (result.objects["a/s"]["n"], result.problems, output) == (1, {}, given | {"n": 1})


def renames(secret):
    secret["metadata"]["name"] = "other"
    return secret


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda secret: int(secret["data"]["p"]), "hunter2"),
        (renames, "name is not its primary's"),
        (lambda _: {"metadata": {"namespace": "b"}}, "namespace is not its primary's"),
        (lambda _: None, "return one object"),
        (lambda secret: [secret], "return one object"),
        (lambda secret: Output(secret, "ann"), "return one object"),
        (lambda _: {"metadata": {"labels": {"k": 1}}}, "unusable"),
        (lambda _: {"set": {1}}, "not JSON serializable"),
    ],
)
def test_a_failure_shows_nothing_but_the_name_and_labels(function, why):
    result = evaluate(keys(function), {"secrets": [SECRET]})
    head = {"apiVersion": "test.example/v1", "kind": "Key"}
    assert result.objects == {"a/s": head | {"metadata": METADATA | {"annotations": FAILED}}}
    assert why in result.problems["a/s"]


def test_one_to_one_needs_its_primarys_scope_and_one_function():
    nodes = {"secrets": [{"metadata": {"name": "n"}}]}
    assert list(evaluate(keys(lambda _: {}, cluster_scoped=True), nodes).objects) == ["n"]
    for cluster_scoped, objects in (False, nodes), (True, {"secrets": [SECRET]}):
        with pytest.raises(FailedPreconditionError, match=f"cluster_scoped={not cluster_scoped}"):
            evaluate(keys(lambda _: {}, cluster_scoped=cluster_scoped), objects)
    with pytest.raises(ConfigError, match=r"a function of \(primary\)"):
        keys(lambda primary, related: {})


async def test_a_served_failure_is_no_deletion_and_only_the_log_says_why(sim, muxd, caplog):
    view = keys(lambda s: {"n": int(s["text"])}, primary=Selection("secrets", label_selector="k"))
    sim.cluster.apply("secrets", "unselected", text="0")
    async with (worker := AsyncWorker(str(muxd.daemon.grpc_address), view)).running():
        await worker.wait_ready(30)
        reader = await muxd.subscribe(view.name).synced()
        for text in "1", "hunter2", "2":
            sim.cluster.apply("secrets", "s", labels={"k": "v"}, text=text)
            sim.cluster.apply("services", "unwatched")
        await until(lambda: len(reader.changes) == 3 and "hunter2" in caplog.text)
    events = reader.of("ADDED", "MODIFIED", "DELETED")
    seen = [(e.type, e.name, e.object.get("n")) for e in events]
    assert seen == [("ADDED", "s", 1), ("MODIFIED", "s", None), ("MODIFIED", "s", 2)]
    assert events[1].object["metadata"]["annotations"] == FAILED and b"hunter2" not in events[1].raw
    assert {r.name for r in caplog.records if "hunter2" in r.getMessage()} == {"muxd_client.views"}
