from tests.harness.api import Api
from tests.realities.scene import QUIET


async def test_it_shows_in_status_and_metrics_and_releases_nothing(scene, proxy):
    etcd = (scene.cluster.etcd.url,)
    await scene.start(proxy.kubeconfig, etcd_servers=etcd, etcd_prefix="/other")
    await scene.merge()
    await scene.race(proxy)
    await scene.check()

    ledger, quiet = (await scene.muxd.client.status()).ledger, await scene.source(QUIET)
    assert (ledger.address, quiet.proof) == (etcd[0], "list")
    assert all("--etcd-prefix" in text for text in (ledger.trouble, *quiet.troubles, quiet.advice))
    async with Api(f"http://{scene.muxd.daemon.http_address}") as shim:
        assert "muxd_ledger_failing 1.0" in (await shim.request("GET", "/metrics")).splitlines()
