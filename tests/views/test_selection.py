"""Field selectors mean the same in the daemon and in `evaluate`. Go's tests read the same cases."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from muxd.api.fields import BUILT_IN, Field, extractor
from muxd.api.selectors import FieldSelector
from muxd_client import Selection
from muxd_client.views import evaluate
from tests.views.apps import APPS

ROOT = Path(__file__).parents[2]
CASES = json.loads((ROOT / "clients/go/view/testdata/fields.json").read_text())
METADATA = {"metadata": {"namespace": "a", "name": "p"}}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c['spelling']} {c['selector']}")


def served(primary: Selection, manifest: dict[str, Any]) -> bool:
    view = replace(APPS, primary=primary, inputs=[], related=lambda _: [], build=lambda p, _: [p])
    return bool(evaluate(view, {primary.resource: [METADATA | manifest]}).outputs)


@each_case
def test_the_daemon_agrees_with_the_case(case: dict[str, Any]) -> None:
    selector = FieldSelector.parse(case["selector"])
    fields = BUILT_IN.get(case["resource"]) or tuple(Field(term.field) for term in selector.terms)
    values = {"metadata.namespace": "a", "metadata.name": "p"}
    values |= extractor(fields)(json.dumps(case["object"]).encode())
    assert selector.matches(lambda field: values.get(field, "")) == case["selected"]


def test_each_field_that_is_more_than_a_path_has_a_case() -> None:
    irregular = {
        (r, f.name) for r, fields in BUILT_IN.items() for f in fields if f != Field(f.name)
    }
    terms = ((c["resource"], t) for c in CASES for t in FieldSelector.parse(c["selector"]).terms)
    assert irregular <= {(resource, term.field) for resource, term in terms}


@each_case
def test_evaluate_applies_the_primarys_field_selector(case: dict[str, Any]) -> None:
    spelling = case["spelling"].replace("events", "ev")  # A definition refuses the full name.
    primary = Selection(spelling, field_selector=case["selector"])
    assert served(primary, case["object"]) == case["selected"]


def test_a_lookup_finds_only_what_its_input_selects() -> None:
    def secret(namespace: str, name: str, type: str, **labels: str) -> dict[str, Any]:
        return {"metadata": {"namespace": namespace, "name": name, "labels": labels}, "type": type}

    secrets = Selection("secrets", namespaces="a", label_selector="k", field_selector="type!=tls")
    objects = [
        secret("a", "selected", "Opaque", k="1"),
        secret("b", "elsewhere", "Opaque", k="1"),
        secret("a", "unlabelled", "Opaque"),
        secret("a", "certificate", "tls", k="1"),
    ]
    result = evaluate(
        replace(APPS, inputs=[secrets]), {"configmaps": [METADATA], "secrets": objects}
    )
    assert result.objects["a/p"]["status"]["found"] == ["selected"]


@pytest.mark.parametrize("selector", ["type", "type=a=b", r"type=\n", "type=a\\"])
def test_an_invalid_field_selector_is_an_error(selector: str) -> None:
    with pytest.raises(ValueError, match="invalid field selector"):
        served(Selection("secrets", field_selector=selector), {})
