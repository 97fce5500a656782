"""kube-apiserver answers 403 to everything, /readyz included, until it has loaded its RBAC."""

from muxd_client import Consistency, EventType


async def test_a_starting_server_is_an_outage_and_not_a_refusal(sim, muxd):
    sim.cluster.apply("configmaps", "a")
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.fail(None, 403)
    sim.faults.cut()
    await subscriber.told("stale", "may be starting")
    assert (await muxd.client.list("configmaps", consistency=Consistency.any())).objects

    sim.faults.clear()
    await subscriber.reached(sim.cluster.apply("configmaps", "b"))
    assert "forbidden" not in [event.state for event in subscriber.of(EventType.STATUS)]
    assert not subscriber.resets
