"""Asks the API server who a token belongs to, and what that user may do."""

import hashlib
from collections import Counter
from typing import Any, TypeVar

import msgspec

from muxd.aio.tasks import Supervisor
from muxd.api.errors import Unavailable
from muxd.api.request import Access
from muxd.api.upstream import UpstreamError
from muxd.auth.cache import AnswerCache
from muxd.kube.client import Client

_T = TypeVar("_T")
_TIMEOUT = 5.0


class User(msgspec.Struct, frozen=True):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] | None = None
    extra: dict[str, tuple[str, ...]] | None = None


class _Identity(msgspec.Struct):
    authenticated: bool = False
    user: User = User()


class _TokenReview(msgspec.Struct):
    status: _Identity


class _Decision(msgspec.Struct):
    allowed: bool


class _AccessReview(msgspec.Struct):
    status: _Decision


class Reviews:
    """Both raise Unavailable when the API server does not say."""

    def __init__(self, client: Client, seconds: float, tasks: Supervisor) -> None:
        self._client = client
        self._users = AnswerCache[User | None](seconds, tasks)
        self._decisions = AnswerCache[bool](seconds, tasks)
        self.counts: Counter[tuple[str, str]] = Counter()  # By kind and result.

    async def user(self, token: str) -> User | None:
        async def ask() -> User | None:
            review = await self._post(
                "authentication", "TokenReview", {"token": token}, _TokenReview
            )
            known = review.status.authenticated and bool(review.status.user.username)
            self.counts["TokenReview", "allowed" if known else "denied"] += 1
            return review.status.user if known else None

        return await self._users.get(hashlib.sha256(token.encode()).digest(), ask)

    async def allows(self, user: User, access: Access) -> bool:
        who = {"user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra}
        spec = who | _attributes(access)

        async def ask() -> bool:
            review = await self._post("authorization", "SubjectAccessReview", spec, _AccessReview)
            self.counts[
                "SubjectAccessReview", "allowed" if review.status.allowed else "denied"
            ] += 1
            return review.status.allowed

        return await self._decisions.get(hashlib.sha256(msgspec.json.encode(spec)).digest(), ask)

    async def _post(self, group: str, kind: str, spec: dict[str, Any], shape: type[_T]) -> _T:
        api_version = f"{group}.k8s.io/v1"
        body = msgspec.json.encode({"apiVersion": api_version, "kind": kind, "spec": spec})
        try:
            answer = await self._client.post(f"/apis/{api_version}/{kind.lower()}s", body, _TIMEOUT)
            return msgspec.json.decode(answer, type=shape)
        except (UpstreamError, msgspec.DecodeError) as error:
            self.counts[kind, "error"] += 1
            # Upstream's own words might quote the request, and so a token.
            status = error.status if isinstance(error, UpstreamError) else 200
            cause = f"the API server answered {status}" if status else str(error)
            raise Unavailable(f"muxd cannot check access with a {kind}: {cause}") from None


def _attributes(access: Access) -> dict[str, Any]:
    if access.path:
        return {"nonResourceAttributes": {"verb": access.verb, "path": access.path}}
    names = ("verb", "group", "version", "resource", "subresource", "namespace", "name")
    selectors = {"labelSelector": access.labels, "fieldSelector": access.fields}
    attributes = {name: getattr(access, name) for name in names}
    raw = {name: {"rawSelector": text} for name, text in selectors.items() if text}
    return {"resourceAttributes": attributes | raw}
