"""Checks selections, and works out the lanes that answer them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from muxd.core.fields import METADATA_FIELDS, Field
from muxd.core.lane import Filter
from muxd.core.resource import Resource
from muxd.core.selectors import FieldSelector, LabelSelector, SelectorError
from muxd.hub.errors import Invalid
from muxd.hub.request import Selection
from muxd.hub.sources import Sources, Target
from muxd.upstream.traits import built_in_fields

MAX_LANES = 256
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass
class Plan:
    resources: list[Resource] = field(default_factory=list)  # One for each selection.
    lanes: list[tuple[Target, Filter]] = field(default_factory=list)

    @property
    def repeated(self) -> Resource | None:
        """A resource that is named twice. Its events would be delivered twice."""
        storages = [resource.storage for resource in self.resources]
        return next((r for i, r in enumerate(self.resources) if r.storage in storages[:i]), None)

    def refuse_repeats(self) -> None:
        if resource := self.repeated:
            raise Invalid(f"{resource.storage} is named twice: name each resource once")


async def make_plan(
    sources: Sources, selections: Sequence[Selection], *, may_be_missing: bool
) -> Plan:
    if not selections:
        raise Invalid("name at least one resource")
    if sum(len(selection.namespaces) or 1 for selection in selections) > MAX_LANES:
        raise Invalid(f"a request may name at most {MAX_LANES} pairs of resource and namespace")
    selectors = [_parse(selection) for selection in selections]
    plan = Plan()
    for selection, (labels, fields) in zip(selections, selectors, strict=True):
        target = await sources.resolve(selection.resource, may_be_missing=may_be_missing)
        resource = target.resource
        plan.resources.append(resource)
        if (known := built_in_fields(resource)) is not None:
            require_fields(resource.name, fields, known)
        namespaces = sorted(set(selection.namespaces)) if resource.namespaced else []
        for namespace in namespaces or [""]:
            only = namespace or _selected_namespace(resource, fields)
            narrowed = await sources.narrow(target, only, labels)
            plan.lanes.append((narrowed, Filter(resource.name, namespace, labels, fields)))
    return plan


def require_fields(resource: str, selector: FieldSelector, known: Sequence[Field]) -> None:
    names = [*METADATA_FIELDS, *(field.name for field in known)]
    for term in selector.terms:
        if term.field not in names:
            wanted = repr(term.field[:80])
            raise Invalid(f"cannot select by {wanted}: {resource} has only {', '.join(names)}")


def _parse(selection: Selection) -> tuple[LabelSelector, FieldSelector]:
    for namespace in selection.namespaces:
        if not _NAMESPACE.fullmatch(namespace):
            raise Invalid(
                f"{namespace[:80]!r} is not a namespace: "
                "expected up to 63 lower-case letters, digits and inner hyphens"
            )
    try:
        labels = LabelSelector.parse(selection.labels)
        fields = FieldSelector.parse(selection.fields)
    except SelectorError as error:
        raise Invalid(str(error)) from None
    return labels, fields


def _selected_namespace(resource: Resource, fields: FieldSelector) -> str:
    namespace = fields.exact("metadata.namespace") or ""
    return namespace if resource.namespaced and _NAMESPACE.fullmatch(namespace) else ""
