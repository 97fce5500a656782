"""A daemon with a ledger, on a real cluster where something unwatched is always being written."""

import asyncio
import contextlib
import itertools

from muxd_client import Selection
from tests.harness.api import revision_of
from tests.harness.wait import until


@contextlib.asynccontextmanager
async def foreign_writer(api, namespace):
    async def write():
        for count in itertools.count():
            await api.apply("serviceaccounts", "foreign", namespace, {"count": str(count)})
            await asyncio.sleep(0.04)

    task = asyncio.create_task(write())
    try:
        yield
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


class Scene:
    """One subscriber of ConfigMaps and some other resources, in the test's namespace."""

    def __init__(self, api, proxy, namespace, start):
        self.api, self.proxy, self.namespace = api, proxy, namespace
        self._start = start
        self._count = itertools.count()

    async def begin(self, *others, **settings):
        self.muxd = await self._start(self.proxy.kubeconfig, **settings)
        selections = [
            Selection(each, namespaces=self.namespace) if isinstance(each, str) else each
            for each in ("configmaps", *others)
        ]
        self.subscriber = await self.muxd.subscribe(*selections).synced()

    async def write(self, resource, name="object", labels=None, **fields):
        labels = {"count": str(next(self._count)), **(labels or {})}
        return revision_of(await self.api.apply(resource, name, self.namespace, labels, **fields))

    async def proved_by_ledger(self):
        async def all_are():
            status = await self.muxd.client.status()
            return {source.proof for source in status.sources} == {"ledger"}

        await until(all_are)

    async def troubled(self, text):
        """Wait until status gives this reason why each source is proved otherwise."""

        async def all_are():
            status = await self.muxd.client.status()
            return all(s.proof != "ledger" for s in status.sources) and all(
                trouble and text in trouble
                for trouble in (
                    status.ledger.trouble,
                    *("".join(s.troubles) for s in status.sources),
                )
            )

        await until(all_are, what=f"the trouble {text!r}")

    async def flows(self):
        """A change gets past the quiet sources."""
        await self.subscriber.reached(await self.write("configmaps"))

    async def race(self, resource, change=None):
        """A ConfigMap waits for an earlier change whose watch lags. `change` gives revisions."""
        await self.flows()
        subscriber, plural = self.subscriber, resource.partition(".")[0]
        seen = len(subscriber.changes)
        self.proxy.hold(plural)
        earlier = await change() if change else [await self.write(resource)]
        later = await self.write("configmaps")
        await subscriber.told("stalled")
        assert subscriber.changes[seen:] == []
        self.proxy.release(plural)
        await subscriber.reached(later)
        assert [revision for _, _, revision in subscriber.changes[seen:]] == [*earlier, later]
        assert subscriber.resets == []

    async def blink(self):
        """A Secret comes and goes, which no list can see."""
        created = await self.write("secrets", "blink")
        return [created, revision_of(await self.api.delete("secrets", "blink", self.namespace))]
