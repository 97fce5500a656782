"""/version and discovery, in both its legacy and its aggregated form."""

from typing import Any

from aiohttp import web

from muxd.sim.request import Request
from muxd.sim.resources import ResourceType, group_version
from muxd.sim.status import json_response, no_such_path

Versions = dict[str, list[ResourceType]]

_VERSION = {"major": "1", "minor": "34", "gitVersion": "v1.34.0+muxd-sim"}
_AGGREGATED_KIND = "APIGroupDiscoveryList"
_AGGREGATED_TYPE = f"application/json;g=apidiscovery.k8s.io;v=v2;as={_AGGREGATED_KIND}"


def discover(types: list[ResourceType], request: Request, *, aggregated: bool) -> web.Response:
    groups: dict[str, Versions] = {}
    for resource in types:
        for version in resource.versions:
            groups.setdefault(resource.group, {}).setdefault(version, []).append(resource)
    core = groups.pop("", {})
    aggregated = aggregated and _AGGREGATED_KIND in request.accepted_forms()

    match request.path.strip("/").split("/"):
        case ["version"]:
            return json_response(_VERSION)
        case ["api"] if aggregated:
            return _aggregated({"": core})
        case ["apis"] if aggregated:
            return _aggregated(groups)
        case ["api"]:
            return json_response({"kind": "APIVersions", "versions": list(core)})
        case ["apis"]:
            listed = [_group(name, versions) for name, versions in groups.items()]
            return json_response({"kind": "APIGroupList", "apiVersion": "v1", "groups": listed})
        case ["apis", name] if name in groups:
            group = _group(name, groups[name])
            return json_response({"kind": "APIGroup", "apiVersion": "v1", **group})
        case ["api", version] if version in core:
            return _resource_list(version, core[version])
        case ["apis", name, version] if version in groups.get(name, {}):
            return _resource_list(group_version(name, version), groups[name][version])
    raise no_such_path()


def _group(name: str, versions: Versions) -> dict[str, Any]:
    listed = [{"groupVersion": group_version(name, v), "version": v} for v in versions]
    return {"name": name, "versions": listed, "preferredVersion": listed[0]}


def _resource_list(api_version: str, resources: list[ResourceType]) -> web.Response:
    listed = [
        {
            "name": resource.plural,
            "singularName": resource.singular,
            "namespaced": resource.namespaced,
            "kind": resource.kind,
            **_verbs_and_short_names(resource),
        }
        for resource in resources
    ]
    header = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version}
    return json_response({**header, "resources": listed})


def _aggregated(groups: dict[str, Versions]) -> web.Response:
    items = [
        {
            "metadata": {"name": name} if name else {},
            "versions": [_aggregated_version(*entry) for entry in versions.items()],
        }
        for name, versions in groups.items()
    ]
    header = {"kind": _AGGREGATED_KIND, "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}}
    response = json_response({**header, "items": items})
    response.headers["Content-Type"] = _AGGREGATED_TYPE  # how clients tell the two forms apart
    return response


def _aggregated_version(version: str, resources: list[ResourceType]) -> dict[str, Any]:
    listed = [
        {
            "resource": resource.plural,
            "responseKind": {"group": resource.group, "version": version, "kind": resource.kind},
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "singularResource": resource.singular,
            **_verbs_and_short_names(resource),
        }
        for resource in resources
    ]
    return {"version": version, "resources": listed, "freshness": "Current"}


def _verbs_and_short_names(resource: ResourceType) -> dict[str, Any]:
    short_names = {"shortNames": resource.short_names} if resource.short_names else {}
    return {"verbs": resource.verbs, **short_names}
