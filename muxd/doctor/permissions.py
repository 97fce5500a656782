"""Asks the API server about the permissions that muxd uses besides list and watch."""

import asyncio

import msgspec

from muxd.api.upstream import UpstreamError
from muxd.doctor.report import Permission
from muxd.kube.client import Client

_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_AUTH = "--auth=kubernetes"
# Verb, resource, object and purpose.
_WANTED = (
    ("get", "namespaces", "kube-system", "telling a cursor from another cluster"),
    ("get", "apiservices.apiregistration.k8s.io", "", "cheaper proofs for custom resources"),
    ("get", "customresourcedefinitions.apiextensions.k8s.io", "", "selectable fields of CRDs"),
    ("create", "tokenreviews.authentication.k8s.io", "", _AUTH),
    ("create", "subjectaccessreviews.authorization.k8s.io", "", _AUTH),
)


class _Verdict(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Verdict


async def check_permissions(client: Client, *, auth: bool) -> list[Permission]:
    async def check(verb: str, resource: str, name: str, purpose: str) -> Permission:
        return Permission(
            name=f"{verb} {resource}" + (f"/{name}" if name else ""),
            purpose=purpose,
            required=auth and purpose == _AUTH,
            allowed=await _allowed(client, verb, resource, name),
        )

    return await asyncio.gather(*(check(*wanted) for wanted in _WANTED))


async def _allowed(client: Client, verb: str, resource: str, name: str) -> bool | None:
    plural, _, group = resource.partition(".")
    # The API server authorizes a request for a namespace as one made inside it.
    namespace = name if plural == "namespaces" else ""
    asked = {"verb": verb, "group": group, "resource": plural, "name": name, "namespace": namespace}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": asked},
    }
    try:
        answer = await client.post(_PATH, msgspec.json.encode(review), 10)
        return msgspec.json.decode(answer, type=_Review).status.allowed
    except (UpstreamError, msgspec.DecodeError):
        return None
