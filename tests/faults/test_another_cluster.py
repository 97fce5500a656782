"""The API server's address comes to lead to another cluster, as when one is rebuilt."""

import contextlib

import pytest

from muxd.sim import Simulator
from muxd_client import EventType
from tests.check.front import write_kubeconfig
from tests.harness.api import Api
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until


@pytest.mark.parametrize("outage", [True, False], ids=["after an outage", "at once"])
@pytest.mark.parametrize("writes", [0, 60], ids=["lower", "higher"])
async def test_everyone_is_reset(sim, start, tmp_path, writes, outage):
    for i in range(30):
        sim.cluster.apply("configmaps", "ours", data={"i": str(i)})
    async with Simulator() as other, Relay(port_of(sim.url)) as link:
        other.cluster.apply("configmaps", "theirs")
        for i in range(writes):
            other.cluster.apply("services", "unwatched", data={"i": str(i)})
        assert (other.cluster.revision > sim.cluster.revision) == bool(writes)
        muxd = await start(write_kubeconfig(tmp_path / "linked", link.address))
        merged = await muxd.subscribe("configmaps", "secrets").synced()
        # Empty in both clusters, so that nothing in its own state shows the difference.
        alone = await muxd.subscribe("pods").synced()
        cursor = merged.of(EventType.SYNCED)[0].cursor

        async with (
            Api(f"http://{muxd.daemon.http_address}") as shim,
            contextlib.aclosing(shim.watch("configmaps")) as events,
        ):
            assert (await anext(events))["object"]["metadata"]["name"] == "ours"
            if outage:
                link.die()
                link.cut()
                await merged.told("stale")
            link.target = port_of(other.url)
            link.cut()
            link.revive()

            await until(lambda: merged.resets and merged.names == {"theirs"}, 30)
            assert (await anext(events))["object"]["code"] == 410
        await alone.synced(2)
        other.cluster.apply("pods", "new")
        await until(lambda: alone.names == {"new"})

        # An audit may be the first to notice, and an old cursor then gets another reason.
        theirs = other.cluster.get("namespaces", "kube-system")["metadata"]["uid"]
        await until(lambda: muxd.daemon.hub._session.cluster.uid == theirs)
        returning = await muxd.subscribe("configmaps", "secrets", cursor=cursor).synced()
        assert (returning.resets, returning.names) == (["cluster"], {"theirs"})
