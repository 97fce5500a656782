"""muxd never goes on serving, as live, a history that the cluster has given up."""

import pytest

from muxd.sim import ResourceType, Simulator
from tests.check.front import write_kubeconfig
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until

THINGS = ResourceType("things", "Thing", group="demo.example", custom=True)
GAUGES = ResourceType("gauges", "Gauge", group="m.example", watchable=False)


@pytest.mark.parametrize("writes", [0, 60], ids=["behind", "overtaken"])
async def test_a_restore_is_noticed_without_the_right_to_read_definitions(
    sim, start, tmp_path, writes
):
    async with Simulator() as restored, Relay(port_of(sim.url)) as path:
        for side in (sim, restored):  # With no UID to go by, they are one cluster.
            side.cluster.install(THINGS)
            side.faults.fail("namespaces", 403)
            side.faults.fail("apiservices", 403)
        for i in range(30):
            sim.cluster.apply("things", "lost", i=i)
        restored.cluster.apply("things", "kept")
        for i in range(writes):
            restored.cluster.apply("services", "unwatched", i=i)
        muxd = await start(write_kubeconfig(tmp_path / "relayed", path.address))
        subscriber = await muxd.subscribe("things").synced()

        path.target = port_of(restored.url)
        path.cut()
        await until(lambda: subscriber.names == {"kept"})
        assert subscriber.resets == ["diverged" if writes else "restored"]


@pytest.mark.parametrize("kind", ["first list", "relist", "poll"])
async def test_a_list_from_the_previous_cluster_is_dropped(sim, muxd, kind):
    resource = "gauges" if kind == "poll" else "configmaps"
    sim.cluster.install(GAUGES)
    sim.cluster.apply(resource, "ours")
    sim.faults.watch_list(mode="refused")
    bystander = await muxd.subscribe("secrets").synced()
    if kind == "relist":
        subscriber = await muxd.subscribe(resource).synced()
        sim.faults.expire_watches(resource, times=1)
    sim.requests.clear()
    sim.faults.hold_lists(resource)
    if kind == "relist":
        await until(lambda: sim.faults.close(resource))
    else:
        subscriber = muxd.subscribe(resource)
    await until(lambda: any(r.query.get("limit") == "500" for r in sim.requests))

    sim.cluster.delete("namespaces", "kube-system")
    sim.cluster.apply("namespaces", "kube-system")
    sim.cluster.delete(resource, "ours")
    sim.cluster.apply(resource, "theirs")
    await until(lambda: sim.faults.cut("secrets"))
    await until(lambda: "cluster" in bystander.resets)
    seen = len(subscriber.events)
    sim.faults.release_lists(resource)
    await until(lambda: subscriber.names == {"theirs"})
    assert "ours" not in [event.name for event in subscriber.events[seen:]]
