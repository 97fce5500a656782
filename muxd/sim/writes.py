"""POST, PUT, merge PATCH and DELETE: enough for a client to put objects in and take them out."""

import uuid
from dataclasses import replace
from typing import Any

import msgspec
from aiohttp import web

from muxd.sim.cluster import Cluster
from muxd.sim.endpoint import Endpoint
from muxd.sim.request import Request
from muxd.sim.resources import ResourceType
from muxd.sim.status import StatusError, json_response, object_error

Manifest = dict[str, Any]

# A strategic merge differs from a plain one only in lists, which here are always replaced.
_PATCH_TYPES = ("application/merge-patch+json", "application/strategic-merge-patch+json")


class _Metadata(msgspec.Struct, rename="camel"):
    """The fields that the simulator reads, and so has to check."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] | None = None


async def write(
    cluster: Cluster, endpoint: Endpoint, request: Request, http: web.BaseRequest
) -> web.Response:
    unscoped = endpoint.resource.namespaced and not request.namespace
    if unscoped or bool(request.name) == (request.verb == "create"):
        raise StatusError(405, "the server does not allow this method on the requested resource")
    if request.verb == "delete":
        # Options in protobuf, as typed clients send them, go unread.
        is_readable = http.content_length and http.content_type == "application/json"
        options = await _read(http, ("application/json",)) if is_readable else {}
        expected = _metadata(endpoint, options, "preconditions")
        # In this one error, kube-apiserver names the kind in place of the resource.
        named = replace(endpoint.resource, plural=endpoint.resource.kind)
        _require(endpoint, named, request.name, expected)
        return _delete(cluster, endpoint, request.name)
    if request.verb == "create":
        return _create(cluster, endpoint, await _read(http, ("application/json",)))
    if request.verb == "update":
        return _update(cluster, endpoint, request.name, await _read(http, ("application/json",)))
    patch = await _read(http, _PATCH_TYPES)
    patched = _merge(endpoint.find(request.name).decode(), patch)
    return _update(cluster, endpoint, request.name, patched)


def _create(cluster: Cluster, endpoint: Endpoint, manifest: Manifest) -> web.Response:
    resource, namespace = endpoint.resource, endpoint.namespace
    metadata = _metadata(endpoint, manifest)
    if namespace and not cluster.get("namespaces", namespace):
        raise object_error(404, cluster.resolve("namespaces"), namespace, "not found")
    if not (metadata.name or metadata.generate_name) or "/" in metadata.name:
        raise StatusError(422, "metadata.name or generateName is required, and may not contain '/'")
    name = metadata.name or metadata.generate_name + uuid.uuid4().hex[:5]
    if cluster.get(resource.name, name, namespace):
        raise object_error(409, resource, name, "already exists", reason="AlreadyExists")
    manifest["metadata"].update(name=name, namespace=namespace)
    return json_response(endpoint.encode(cluster.put(resource.name, manifest)), status=201)


def _update(cluster: Cluster, endpoint: Endpoint, name: str, manifest: Manifest) -> web.Response:
    resource = endpoint.resource
    metadata = _metadata(endpoint, manifest)
    if metadata.name != name:
        raise StatusError(400, f"the object is named {metadata.name!r}, but the URL says {name!r}")
    _require(endpoint, resource, name, metadata)
    stored = endpoint.find(name)
    manifest["metadata"]["namespace"] = endpoint.namespace
    if _authored(manifest) != _authored(stored.decode()):
        stored = cluster.put(resource.name, manifest)
    return json_response(endpoint.encode(stored))


def _require(endpoint: Endpoint, resource: ResourceType, name: str, expected: _Metadata) -> None:
    stored = endpoint.find(name)
    if expected.uid not in ("", stored.uid):
        raise object_error(409, resource, name, "has another UID")
    if expected.resource_version not in ("", resource.format_revision(stored.revision)):
        raise object_error(409, resource, name, "has been modified since that resourceVersion")


def _delete(cluster: Cluster, endpoint: Endpoint, name: str) -> web.Response:
    resource = endpoint.resource
    details = {"name": name, "kind": resource.plural, "uid": endpoint.find(name).uid}
    if resource.group:
        details["group"] = resource.group
    cluster.delete(resource.name, name, endpoint.namespace)
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}
    return json_response({**status, "details": details})


async def _read(http: web.BaseRequest, content_types: tuple[str, ...]) -> Manifest:
    if "Content-Type" in http.headers and http.content_type not in content_types:
        raise StatusError(415, f"the body must be {' or '.join(content_types)}")
    try:
        # Not http.read(), whose limit of 1 MiB is less than a legal object.
        return msgspec.json.decode(await http.content.read(), type=Manifest)
    except msgspec.DecodeError as error:
        raise StatusError(400, f"the body is not a JSON object: {error}") from None


def _metadata(endpoint: Endpoint, manifest: Manifest, key: str = "metadata") -> _Metadata:
    try:
        metadata = msgspec.convert(manifest.get(key) or {}, _Metadata)
    except msgspec.ValidationError as error:
        raise StatusError(400, f"invalid {key}: {error}") from None
    if endpoint.namespace and metadata.namespace not in ("", endpoint.namespace):
        raise StatusError(400, "the object's namespace differs from the URL's")
    return metadata


def _authored(manifest: Manifest) -> Manifest:
    """What a client decides. An update that changes none of it takes no revision."""
    assigned = ("uid", "creationTimestamp", "resourceVersion")
    metadata = {k: v for k, v in manifest["metadata"].items() if v and k not in assigned}
    return {**manifest, "apiVersion": None, "kind": None, "metadata": metadata}


def _merge(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value)
    return merged
