"""kube-apiserver answers 403 to everything, /readyz included, until it has loaded its RBAC."""

from muxd.upstream import refusals
from muxd_client import Consistency, EventType


async def test_a_starting_server_is_an_outage_and_not_a_refusal(sim, muxd, monkeypatch):
    monkeypatch.setattr(refusals, "_DOUBT_SECONDS", 600)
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


async def test_a_server_that_never_looks_ready_is_believed_in_the_end(sim, muxd, monkeypatch):
    monkeypatch.setattr(refusals, "_DOUBT_SECONDS", 0.2)
    subscriber = await muxd.subscribe("configmaps").synced()
    sim.faults.fail(None, 403)
    sim.faults.cut()
    await subscriber.told("forbidden", "403")
