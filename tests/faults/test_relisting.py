"""What muxd shows when it has to read a resource anew."""

import pytest

from muxd_client import Consistency, EventType, MuxdError
from tests.check.front import Front, error
from tests.harness.api import Api, ApiError

END = "k8s.io/initial-events-end"


@pytest.mark.parametrize("watch_list", ["normal", "refused"])
async def test_a_relist_never_takes_a_state_older_than_muxd_has_served(
    sim, start, tmp_path, watch_list
):
    sim.faults.watch_list(mode=watch_list)
    old = sim.cluster.apply("configmaps", "doomed")

    class HasAStaleCache(Front):
        """Answers from revision `old` whenever the request allows it."""

        def allows_old(self, query):
            return int(query.get("resourceVersion") or old + 1) <= old

        async def list(self, query):
            if self.allows_old(query):
                query = query | {"resourceVersion": old, "resourceVersionMatch": "Exact"}
            return await super().list(query)

        async def watch(self, query):
            if "sendInitialEvents" in query and self.allows_old(query):
                for item in (await self.list(query={"resourceVersion": old}))["items"]:
                    yield {"type": "ADDED", "object": item | {"kind": "ConfigMap"}}
                end = {"resourceVersion": str(old), "annotations": {END: "true"}}
                yield {"type": "BOOKMARK", "object": {"kind": "ConfigMap", "metadata": end}}
                query = {"resourceVersion": old}
            try:
                async for event in super().watch(query):
                    yield event
            except ApiError as refusal:
                yield error(refusal.status)

    async with HasAStaleCache(sim.url).serving(tmp_path / "stale") as kubeconfig:
        muxd = await start(kubeconfig)
        subscriber = await muxd.subscribe("configmaps").synced()
        deleted = sim.cluster.delete("configmaps", "doomed")
        await subscriber.reached(deleted)
        sim.faults.inject("configmaps", error(410))
        await subscriber.synced(2)

        assert subscriber.of(EventType.SYNCED)[-1].revision >= deleted
        assert [event.name for event in subscriber.of(EventType.ADDED)] == ["doomed"]
        cached = await muxd.client.list("configmaps", consistency=Consistency.any())
        assert not cached.objects


@pytest.mark.parametrize("status", [401, 403])
async def test_a_lasting_refusal_is_reported_and_never_shown_as_empty(sim, muxd, status):
    sim.cluster.apply("configmaps", "unseen")
    sim.faults.fail("configmaps", status)

    with pytest.raises(MuxdError, match=str(status)):
        await muxd.client.list("configmaps", consistency=Consistency.any())
    async with Api(f"http://{muxd.daemon.http_address}") as shim:
        with pytest.raises(ApiError, match=str(status)):
            await shim.list("configmaps", resourceVersion=0)
