"""A control plane that cases share, and fill with the quiet objects that they need."""

import asyncio
import itertools
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.case import Run
from benchmarks.rig.audit import Audit
from benchmarks.rig.cluster import Cluster
from benchmarks.rig.objects import Manifest
from muxd_client import Selection
from tests.harness.api import Api, revision_of

BUSY, UNWATCHED = "configmaps", "serviceaccounts"
COUNTER, MARKER = "counter", "marker"  # Objects in `default`.
NARROWED = "networkpolicies.networking.k8s.io"
# Users for muxd. An administrator's requests would be exempt from priority and fairness.
FREE, CONFINED = "alice", "bob"
_RBAC = "rbac.authorization.k8s.io"


class Build(NamedTuple):
    etcd: Literal["3.6", "3.4"] = "3.6"
    watch_cache: bool = True


class Plane:
    """Each method that returns selections first creates whatever they lack."""

    def __init__(self, build: Build, cluster: Cluster, api: Api, audit: Audit) -> None:
        self.build = build
        self.cluster = cluster
        self.api = api
        self.audit = audit
        self.objects = Counter[str]()  # By resource.
        self._counts = itertools.count()

    def kubeconfig(self, user: str) -> Path:
        cluster = self.cluster
        return cluster.write_kubeconfig(cluster.directory / user, token=cluster.tokens[user])

    async def change(self, resource: str, name: str = COUNTER, namespace: str = "default") -> int:
        change = {"metadata": {"labels": {"count": str(next(self._counts))}}}
        return revision_of(await self.api.patch(resource, name, change, namespace))

    async def write(self) -> tuple[int, float]:
        """To the busy resource. Returns the revision, and when it was sent."""
        # This takes a revision that muxd never sees, so only a proof can release the next.
        await self.change(UNWATCHED)
        sent = time.monotonic()
        return await self.change(BUSY), sent

    async def pods(self, count: int) -> list[Selection]:
        if missing := range(self.objects["pods"], count):
            await self.cluster.add_pods(self.api, missing)
            self.objects["pods"] = count
        return [Selection("pods")]

    async def large(self, count: int, size: int) -> list[Selection]:
        await self._fill("secrets", count, {"stringData": {"release": "x" * size}})
        return [Selection("secrets")]

    async def small(self) -> list[Selection]:
        await self._fill("limitranges", 20, {})
        return [Selection("limitranges")]

    async def kinds(self, count: int) -> list[Selection]:
        """Custom resources. Every third is empty, and the others have five objects."""
        names = [f"kind{i}s.bench.example" for i in range(count)]
        async with asyncio.TaskGroup() as tasks:
            for i, name in enumerate(names):
                if name not in self.objects:
                    tasks.create_task(self._install(name, f"Kind{i}", 5 if i % 3 else 0))
        return [Selection(name) for name in names]

    async def tenants(self, count: int) -> list[Selection]:
        """One object in each of that many namespaces, the only ones where CONFINED may read it."""
        names = [f"tenant-{i}" for i in range(count)]
        for name in names[self.objects[NARROWED] :]:
            await self.api.create("namespaces", {"metadata": {"name": name}})
            await self.api.create(NARROWED, {"metadata": {"name": "deny"}}, namespace=name)
            await self._bind(CONFINED, "cluster-admin", name)
            self.objects[NARROWED] += 1
        return [Selection(NARROWED, namespaces=names)]

    async def prepare(self) -> None:
        for resource, name in (BUSY, COUNTER), (BUSY, MARKER), (UNWATCHED, COUNTER):
            await self.api.apply(resource, name)
        rules = [
            _rule(["get"], ["namespaces", "apiservices", "customresourcedefinitions"]),
            _rule(["list", "watch"], [BUSY, "limitranges"]),
        ]
        await self.api.apply(f"clusterroles.{_RBAC}", CONFINED, rules=rules)
        await self._bind(CONFINED, CONFINED)
        await self._bind(FREE, "cluster-admin")

    async def _install(self, resource: str, kind: str, objects: int) -> None:
        await self.api.install_crd(resource, kind)
        await self._fill(resource, objects, {})

    async def _fill(self, resource: str, count: int, content: Manifest) -> None:
        for i in range(self.objects[resource], count):
            await self.api.create(resource, {"metadata": {"name": f"n{i}"}, **content})
        self.objects[resource] = count

    async def _bind(self, user: str, role: str, namespace: str = "") -> None:
        binding = {
            "metadata": {"name": user},
            "subjects": [{"kind": "User", "name": user}],
            "roleRef": {"kind": "ClusterRole", "name": role},
        }
        resource = "rolebindings" if namespace else "clusterrolebindings"
        await self.api.create(f"{resource}.{_RBAC}", binding, namespace=namespace)


async def of(run: Run, build: Build, pods: int = 0) -> Plane:
    """The last case's, if it is the right build and has no more than `pods`, where that is set."""
    plane, cleanup = run.shared.kept, run.shared.cleanup
    if isinstance(plane, Plane) and plane.build == build and not 0 < pods < plane.objects["pods"]:
        return plane
    await run.shared.aclose()
    directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="muxd-bench-")))
    audit = Audit(directory, [FREE, CONFINED])
    cluster = cleanup.enter_context(Cluster(**build._asdict(), extra_args=audit.flags))
    plane = Plane(build, cluster, await cleanup.enter_async_context(cluster.api()), audit)
    await plane.prepare()
    run.shared.kept = plane
    return plane


def _rule(verbs: Sequence[str], resources: Sequence[str]) -> Manifest:
    return {"apiGroups": ["*"], "verbs": verbs, "resources": resources}
