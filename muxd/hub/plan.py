"""Checks selections, and works out the lanes that answer them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from muxd.api.errors import Invalid
from muxd.api.fields import METADATA_FIELDS, Field
from muxd.api.request import Caller, Filter, Selection, access_of, require_size
from muxd.api.resource import NAMESPACE_NAME, Resource, built_in_fields
from muxd.api.selectors import FieldSelector, LabelSelector, SelectorError
from muxd.config import Config
from muxd.hub.sources import Target
from muxd.hub.targets import Targets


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
    targets: Targets, selections: Sequence[Selection], caller: Caller, verb: str, config: Config
) -> Plan:
    """Nothing is asked about a resource's objects until the caller may read all that it names."""
    if not selections:
        raise Invalid("name at least one resource")
    if sum(len(selection.namespaces) or 1 for selection in selections) > config.max_resources:
        most = config.max_resources
        raise Invalid(f"a request may name {most} pairs of resource and namespace (maxResources)")
    selectors = [_parse(selection, config) for selection in selections]
    resources, wanted = [], []
    for selection, (labels, fields) in zip(selections, selectors, strict=True):
        # Only a watch can wait for a resource to be installed.
        target = await targets.resolve(selection.resource, may_be_missing=verb == "watch")
        resource = target.resource
        resources.append(resource)
        if (known := built_in_fields(resource)) is not None:
            require_fields(resource.name, fields, known)
        namespaces = sorted(set(selection.namespaces)) if resource.namespaced else []
        for namespace in namespaces or [""]:
            filter = Filter(resource.name, namespace, labels, fields)
            await caller.require(access_of(verb, resource, filter))
            wanted.append((target, filter))
    plan = Plan(resources)
    for target, filter in wanted:
        only = filter.namespace or _selected_namespace(target.resource, filter.fields)
        plan.lanes.append((await targets.narrow(target, only, filter.labels), filter))
    return plan


def require_fields(resource: str, selector: FieldSelector, known: Sequence[Field]) -> None:
    names = [*METADATA_FIELDS, *(field.name for field in known)]
    for term in selector.terms:
        if term.field not in names:
            wanted = repr(term.field[:80])
            raise Invalid(f"cannot select by {wanted}: {resource} has only {', '.join(names)}")


def _parse(selection: Selection, config: Config) -> tuple[LabelSelector, FieldSelector]:
    for text in (selection.labels, selection.fields):
        require_size("selector", text, config.max_selector_bytes, "maxSelectorBytes")
    for namespace in selection.namespaces:
        if not NAMESPACE_NAME.fullmatch(namespace):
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
    return namespace if resource.namespaced and NAMESPACE_NAME.fullmatch(namespace) else ""
