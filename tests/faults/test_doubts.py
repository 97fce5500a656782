"""When muxd checks that the cluster is still the one that it knew, and how often."""

from muxd.sim import Simulator
from tests.check.front import write_kubeconfig
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until


async def test_a_cluster_replaced_while_nothing_was_watched(sim, start, tmp_path):
    sim.cluster.apply("configmaps", "ours")
    async with Simulator() as other, Relay(port_of(sim.url)) as link:
        for i in range(30):
            other.cluster.apply("configmaps", "theirs", data={"i": str(i)})
        muxd = await start(write_kubeconfig(tmp_path / "linked", link.address), source_linger=0.05)
        cursor = await (await muxd.subscribe("configmaps").synced()).close()
        await until(lambda: not muxd.daemon.hub.drivers())
        link.target = port_of(other.url)
        link.cut()
        back = await muxd.subscribe("configmaps", cursor=cursor).synced()
        assert (back.resets, back.names) == (["cluster"], {"theirs"})
