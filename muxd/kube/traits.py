"""What discovery does not say about a resource, but serving it exactly depends on."""

from urllib.parse import quote

from msgspec import Struct

from muxd.api.fields import Field
from muxd.api.resource import Resource, Traits, built_in_fields
from muxd.kube.discovery import Discovery


class _Selectable(Struct, rename="camel"):
    json_path: str


class _Version(Struct, rename="camel"):
    name: str
    selectable_fields: list[_Selectable] = []


class _Names(Struct, rename="camel"):
    list_kind: str = ""


class _Spec(Struct):
    names: _Names
    versions: list[_Version]


class _Definition(Struct):
    spec: _Spec


async def read_traits(discovery: Discovery, resource: Resource) -> Traits:
    list_kind = f"{resource.kind}List"
    if (fields := built_in_fields(resource)) is not None:
        return Traits(aggregated=False, list_kind=list_kind, fields=fields)
    aggregated = await discovery.is_aggregated(resource)
    path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{quote(resource.name, '')}"
    definition = None if aggregated else await discovery.read(path, _Definition)
    if definition is None:
        return Traits(aggregated=aggregated, list_kind=list_kind)
    return Traits(
        aggregated=bool(aggregated),
        custom=True,
        list_kind=definition.spec.names.list_kind or list_kind,
        fields=tuple(
            Field(selectable.json_path.removeprefix("."))
            for version in definition.spec.versions
            if version.name == resource.version
            for selectable in version.selectable_fields
        ),
    )
