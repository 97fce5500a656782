"""A namespace of a real cluster, with a foreign writer, and what its subscribers must see."""

import asyncio
import contextlib
import itertools

from muxd.config import SourceConfig
from muxd_client import EventType, Selection
from tests.harness.api import Api, revision_of
from tests.harness.daemon import CHANGES, running
from tests.harness.wait import until

BUSY, QUIET = "configmaps", "secrets"
LABELS = {"scene": "yes"}


class Scene:
    """`merged` orders both resources, and each of the `bystanders` watches one alone."""

    def __init__(self, cluster, api, namespace, stack):
        self.cluster, self.api, self.namespace = cluster, api, namespace
        self.written = []
        self._stack = stack
        self._numbers = itertools.count()

    async def start(self, kubeconfig=None, *, markers=(), quiet=QUIET, labels=None, **settings):
        """Start a daemon and the subscribers. `markers` are the resources that name one."""
        self.quiet = quiet
        self._narrowing = {"labels": labels} if labels else {}
        self._selector = {"label_selector": str(labels)} if labels else {}
        sources = tuple(
            SourceConfig(
                resource=resource,
                namespaces=(self.namespace,),
                marker=f"{self.namespace}/marker" if resource in markers else "",
                **self._narrowing,
            )
            for resource in (BUSY, quiet)
        )
        self._daemon = kubeconfig or self.cluster.kubeconfig, {"sources": sources} | settings
        self.muxd = await self.replica()
        self.bystanders = {
            resource: await self.muxd.subscribe(*self.select(resource)).synced()
            for resource in (BUSY, quiet)
        }
        self.merged = None

    async def merge(self):
        self.merged = await self.muxd.subscribe(*self.select(BUSY, self.quiet)).synced()

    async def replica(self):
        kubeconfig, settings = self._daemon
        return await self._stack.enter_async_context(running(kubeconfig, **settings))

    def select(self, *resources):
        return [Selection(r, namespaces=self.namespace, **self._selector) for r in resources]

    async def source(self, resource):
        [found] = [s for s in (await self.muxd.client.status()).sources if s.resource == resource]
        return found

    async def account(self, *verbs):
        """The token of a new service account, which has these rights in the namespace."""
        rules = [{"apiGroups": [""], "resources": ["*"], "verbs": verbs}]
        subjects = [{"kind": "ServiceAccount", "name": "muxd", "namespace": self.namespace}]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "muxd"}
        await self.api.apply("serviceaccounts", "muxd", self.namespace)
        await self.api.apply("roles", "muxd", self.namespace, rules=rules)
        await self.api.apply(
            "rolebindings", "muxd", self.namespace, subjects=subjects, roleRef=role
        )
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/muxd/token"
        return (await self.api.request("POST", path, json={"spec": {}}))["status"]["token"]

    async def write(self, resource):
        """After a foreign write, so that no event proves the one before it."""
        await self.write_foreign()
        name = f"o{next(self._numbers)}"
        created = {"metadata": {"name": name, "labels": LABELS}}
        revision = revision_of(await self.api.create(resource, created, namespace=self.namespace))
        self.written.append((resource, name, revision))
        return revision

    async def write_foreign(self):
        labels = {"n": str(next(self._numbers))}
        await self.api.patch(
            "endpoints", "foreign", {"metadata": {"labels": labels}}, self.namespace
        )

    async def play(self, rounds):
        """Each round ends with a change that has to wait for a proof of the quiet resource."""
        for _ in range(rounds):
            await self.write(self.quiet)
            await self.merged.reached(await self.write(BUSY))

    async def race(self, proxy):
        """A later change waits for an earlier one, although every request for a proof succeeds."""
        proxy.hold(self.quiet)
        await self.write(self.quiet)
        later = await self.write(BUSY)
        await self.bystanders[BUSY].reached(later)
        await until(lambda: self._is_stalled(self.quiet))
        assert later not in [revision for _, _, revision in self.merged.changes]
        proxy.release(self.quiet)
        await self.merged.reached(later)

    async def read_fresh(self):
        """A read shows the write before it, over gRPC and over HTTP."""
        revision = await self.write(BUSY)
        listed = await self.muxd.client.list(*self.select(BUSY, self.quiet))
        assert listed.revision >= revision
        assert {o.name for o in listed.objects} >= {name for _, name, _ in self.written}

        revision = await self.write(self.quiet)
        await self.write_foreign()
        async with Api(f"http://{self.muxd.daemon.http_address}") as shim:
            listed = await shim.list(self.quiet, self.namespace)
        assert revision_of(listed) > revision == max(map(revision_of, _unmarked(listed["items"])))

    async def resume_elsewhere(self):
        """A subscriber leaves, misses some changes, and gets them from a replica started since."""
        both = self.select(BUSY, self.quiet)
        cursor = await (await self.muxd.subscribe(*both).synced()).close()
        missed = len(self.written)
        for resource in (BUSY, self.quiet, BUSY):
            await self.write(resource)
        resumed = (await self.replica()).subscribe(*both, cursor=cursor)
        await self._expect(resumed, self.written[missed:])

    async def check(self):
        """Everyone has had their changes, once and in order, and nobody was reset."""
        start = self.merged.of(EventType.SYNCED)[0].revision
        await self._expect(self.merged, [w for w in self.written if w[2] > start])
        for resource, bystander in self.bystanders.items():
            await self._expect(bystander, [w for w in self.written if w[0] == resource])

    async def _expect(self, subscriber, written):
        if written:
            await subscriber.reached(written[-1][2])
        assert not subscriber.resets
        changes = [e for e in subscriber.of(*CHANGES) if e.cursor]
        assert [(e.resource, e.name, e.revision) for e in changes if e.name != "marker"] == written
        revisions = [e.revision for e in changes]
        assert revisions == sorted(set(revisions))
        told = 0
        for event in subscriber.of(*CHANGES, EventType.BOOKMARK):
            if event.type is EventType.BOOKMARK:
                told = event.revision
            else:
                assert not event.cursor or event.revision > told

    async def _is_stalled(self, resource):
        return (await self.source(resource)).state == "stalled"


def _unmarked(items):
    return [item for item in items if item["metadata"]["name"] != "marker"]


@contextlib.asynccontextmanager
async def staged(cluster, api=None):
    """With another `api`, the scene is written and checked through that."""

    async def write():
        while True:
            await scene.write_foreign()
            await asyncio.sleep(0.04)

    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(api or cluster.api())
        created = await api.create("namespaces", {"metadata": {"generateName": "test-"}})
        scene = Scene(cluster, api, created["metadata"]["name"], stack)
        await api.apply("endpoints", "foreign", scene.namespace)
        writer = asyncio.create_task(write())
        try:
            yield scene
            assert not writer.done(), writer.exception()
        finally:
            writer.cancel()
            await asyncio.wait([writer])
