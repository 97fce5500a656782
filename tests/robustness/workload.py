"""The writes. They go straight to kube-apiserver, and whether each succeeds is etcd's to say."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

import aiohttp

from tests.harness.api import Api, ApiError, revision_of
from tests.harness.etcd import Etcd
from tests.harness.wait import until
from tests.robustness.evidence import MARKER, ORDINALS, VIEW, WIDGETS

# As keys, these sort the other way round.
NAMESPACES = ("shop", "shop-eu")
TEAMS = ("red", "blue")

_PAUSE = 0.03
# A round that drags on must not outgrow muxd's history, which would excuse resets.
_MOST_STEPS = 500
_RBAC = "rbac.authorization.k8s.io"
_FAILURES = (ApiError, LookupError, aiohttp.ClientError, OSError)


class Workload:
    """ConfigMaps are busy and Secrets less so. Widgets are quiet, and most live briefly."""

    def __init__(self, api: Api, etcd: Etcd, seed: int) -> None:
        self._api = api
        self._etcd = etcd
        self._random = random.Random(f"workload {seed}")
        self._serial = itertools.count()

    async def prepare(self) -> None:
        await self._api.install_crd(WIDGETS, "Widget")
        for namespace in NAMESPACES:
            await self._api.apply("namespaces", namespace)
        for _ in range(30):
            await self._step()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async def write() -> None:
            for _ in range(_MOST_STEPS):
                await self._step()
                await asyncio.sleep(self._random.expovariate(1 / _PAUSE))

        async with asyncio.TaskGroup() as tasks:
            writer = tasks.create_task(write())
            yield
            writer.cancel()

    async def mark(self) -> dict[str, int]:
        """Write, in each resource, an object that every subscription selects."""

        async def write(resource: str) -> int:
            put = partial(self._put, resource, NAMESPACES[0], "mark", TEAMS[0])
            return int(await until(put, 120, "kube-apiserver to take a write"))

        marks = {}
        for resource in ("events", WIDGETS, "secrets", "configmaps"):
            await write("serviceaccounts")  # Adjacent revisions would prove each other.
            marks[resource] = await write(resource)
        return marks | {VIEW: (marks["configmaps"] + 1) * ORDINALS - 1}

    async def place_marker(self, resource: str) -> None:
        await until(partial(self._put, resource, *MARKER.split("/"), TEAMS[0]), 120, "a marker")

    async def remove_marker(self, resource: str) -> None:
        await self._delete(resource, *MARKER.split("/"))

    async def allow(self, users: Sequence[str], role: str, verbs: Sequence[str]) -> None:
        """With no users, this takes the role away."""

        async def write() -> bool:
            rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]
            binding = {
                "roleRef": {"kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "User", "name": user} for user in users],
            }
            with contextlib.suppress(*_FAILURES):
                await self._api.apply(f"clusterroles.{_RBAC}", role, rules=rules)
                await self._api.apply(f"clusterrolebindings.{_RBAC}", role, **binding)
                return True
            return False

        await until(write, 120, "kube-apiserver to take a role")

    async def flood(self) -> None:
        """Write more than a stopped reader's buffers and muxd's history hold."""
        for _ in range(24):
            await self._put("configmaps", NAMESPACES[1], "big", TEAMS[1], data={"x": "x" * 250_000})
        await self._delete("configmaps", NAMESPACES[1], "big")

    async def _step(self) -> None:
        pick = self._random
        namespace, team, roll = pick.choice(NAMESPACES), pick.choice(TEAMS), pick.random()
        name = f"n{pick.randrange(4)}"
        if roll < 0.45:
            await self._put("configmaps", namespace, name, team)
        elif roll < 0.60:
            await self._put("secrets", namespace, name, team)
        elif roll < 0.68:
            await self._delete(pick.choice(("configmaps", "secrets")), namespace, name)
        elif roll < 0.83:
            await self._put("events", namespace, name, team)
        elif roll < 0.87:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._etcd.delete_prefix, f"/registry/events/{namespace}/")
        elif roll < 0.91:
            await self._put(WIDGETS, namespace, "brief", team)
            await self._put("configmaps", namespace, name, team)
            await self._delete(WIDGETS, namespace, "brief")
        elif roll < 0.915:
            await self._put(WIDGETS, namespace, "lasting", team)
        else:
            await self._put("serviceaccounts", namespace, name, team)  # Which nobody watches.

    async def _put(self, resource: str, namespace: str, name: str, team: str, **fields: Any) -> int:
        """The write's revision, or zero if it may have failed."""
        metadata = {"annotations": {"value": str(next(self._serial))}}
        if resource == "events":
            fields["involvedObject"] = {"namespace": namespace, "name": name}
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(10):
                written = await self._api.apply(
                    resource, name, namespace, {"team": team}, metadata=metadata, **fields
                )
            return revision_of(written)
        return 0

    async def _delete(self, resource: str, namespace: str, name: str) -> None:
        with contextlib.suppress(*_FAILURES):
            async with asyncio.timeout(10):
                await self._api.request("DELETE", f"{path_of(resource, namespace)}/{name}")


def path_of(resource: str, namespace: str) -> str:
    plural, _, group = resource.partition(".")
    root = f"/apis/{group}/v1" if group else "/api/v1"
    return f"{root}/namespaces/{namespace}/{plural}" if namespace else f"{root}/{plural}"
