"""The whole daemon with a ledger, against kube-apiserver."""

import pytest

from muxd.api.selectors import LabelSelector
from muxd.config import SourceConfig
from muxd_client import Selection
from tests.harness.proxy import FaultProxy
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until
from tests.ledger.rig import route_to
from tests.ledger.scene import Scene, foreign_writer


@pytest.fixture
def plane(request):
    return request.getfixturevalue(getattr(request, "param", "cluster"))


@pytest.fixture
async def scene(plane, start):
    async with plane.api() as api, FaultProxy(plane) as proxy:
        created = await api.create("namespaces", {"metadata": {"generateName": "test-"}})
        async with foreign_writer(api, namespace := created["metadata"]["name"]):
            yield Scene(api, proxy, namespace, start)


@pytest.fixture
async def path(cluster):
    """To the cluster's etcd."""
    async with Relay(port_of(cluster.etcd.url)) as relay:
        yield relay


@pytest.mark.parametrize(
    ("plane", "route"),
    [
        ("cluster", "direct"),
        ("cluster", "relayed"),
        ("old_cluster", "relayed"),
        ("kine_cluster", "direct"),
    ],
    indirect=["plane"],
)
async def test_exact_order_costs_the_api_server_nothing(scene, plane, route):
    async with route_to(route, plane.etcd.url) as way:
        await scene.write("secrets")
        await scene.begin("secrets", "podtemplates", **way)  # The last is empty.
        await scene.proved_by_ledger()
        await scene.flows()
        scene.proxy.requests.clear()
        for _ in range(10):
            await scene.flows()
        latest = await scene.write("secrets")
        selections = [Selection(r, namespaces=scene.namespace) for r in ("secrets", "podtemplates")]
        assert await scene.muxd.client.progress(*selections) >= latest
        assert [request for request in scene.proxy.requests if request.resource] == []
        await scene.race("secrets", scene.blink)


SERVICE = {"ports": [{"port": 80}]}
INGRESS = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}


async def test_resources_whose_keys_have_other_names(scene, cluster):
    """Twice, since no object confirms the directory of a resource that is still empty."""
    definitions, custom = "customresourcedefinitions.apiextensions.k8s.io", "folios.ledger.test"
    await scene.api.install_crd(custom, "Folio")
    changes = {
        "nodes": {"name": scene.namespace},
        "services": {"spec": SERVICE},
        "endpoints": {},
        "ingresses.networking.k8s.io": {"spec": INGRESS},
        custom: {},
        definitions: {"name": custom},
    }
    selections = [Selection(r) if "name" in fields else r for r, fields in changes.items()]
    await scene.begin(*selections, etcd_servers=(cluster.etcd.url,), stall_after=0.1)
    try:
        for resource, fields in changes.items():

            async def change(resource=resource, fields=fields):
                return [await scene.write(resource, **fields)]

            for _ in range(2):
                await scene.proved_by_ledger()
                await scene.race(resource, change)
    finally:
        await scene.api.delete("nodes", scene.namespace)


async def test_events_that_expire_in_one_revision(scene, cluster):
    about = {"involvedObject": {"namespace": scene.namespace}}
    for name in "abc":
        await scene.write("events", name, **about)
    await scene.begin("events", etcd_servers=(cluster.etcd.url,))
    await scene.proved_by_ledger()

    async def expire():
        return [cluster.etcd.delete_prefix(f"/registry/events/{scene.namespace}/")] * 3

    await scene.race("events", expire)
    await scene.proved_by_ledger()


async def test_a_source_narrowed_by_label(scene, cluster, caplog):
    labels = LabelSelector.parse("tier=web")
    await scene.write("secrets", labels={"tier": "web"})
    await scene.begin(
        Selection("secrets", namespaces=scene.namespace, label_selector="tier=web"),
        sources=(SourceConfig(resource="secrets", labels=labels),),
        etcd_servers=(cluster.etcd.url,),
    )
    await scene.race("secrets")
    await scene.write("secrets", "outside")  # In the ledger, but never on the source's watch.
    await scene.flows()
    await scene.race("secrets")
    assert (await scene.muxd.source("configmaps")).proof == "ledger"
    assert "cannot be used" not in caplog.text


async def test_events_in_an_etcd_of_their_own_are_left_to_other_proofs(split_cluster, start):
    muxd = await start(split_cluster.kubeconfig, etcd_servers=(split_cluster.etcd.url,))
    for resource in ("events", "configmaps"):
        await muxd.subscribe(resource).synced()

    async def sorted_out():
        events, configmaps = await muxd.source("events"), await muxd.source("configmaps")
        return events.troubles and events.proof != configmaps.proof == "ledger"

    await until(sorted_out)


async def test_an_outage_and_a_compaction_meanwhile(scene, cluster, path, route, caplog):
    path.die()
    async with route_to(route, f"http://{path.address}") as way:
        await scene.begin("secrets", **way)
        await scene.troubled(f"etcd at {path.address}")
        assert f"etcd at {path.address}" in caplog.text
        await scene.race("secrets")
        path.revive()
        await scene.proved_by_ledger()

        path.die()
        path.cut()
        await scene.troubled(f"etcd at {path.address}")
        await scene.race("secrets")
        cluster.etcd.compact()
        path.revive()
        await scene.proved_by_ledger()
        await scene.race("secrets", scene.blink)


async def test_failover_while_an_event_is_owed(scene, cluster, path):
    await scene.begin("secrets", etcd_servers=(f"http://{path.address}", cluster.etcd.url))
    await scene.proved_by_ledger()

    async def change():
        revision = await scene.write("secrets")
        path.close()
        return [revision]

    await scene.race("secrets", change)
    await scene.proved_by_ledger()
    await scene.race("secrets", scene.blink)


async def test_a_stalled_ledger(scene, path, route, caplog):
    async with route_to(route, f"http://{path.address}") as way:
        await scene.begin("secrets", **way)
        await scene.proved_by_ledger()
        path.die()
        await scene.write("serviceaccounts")  # Only the ledger could say whose revision this is.
        await scene.flows()
        await scene.troubled("")
        assert "the ledger cannot be used: it is stalled" in caplog.text
        await scene.race("secrets")


async def test_a_wrong_prefix(scene, cluster, route, caplog):
    async with route_to(route, cluster.etcd.url, etcd_prefix="/kubernetes") as way:
        await scene.begin("secrets", "podtemplates", **way)
        await scene.troubled("--etcd-prefix")
        assert "--etcd-prefix" in caplog.text
        await scene.race("secrets")


@pytest.mark.parametrize(
    ("plane", "other"),
    [("cluster", "old_cluster"), ("old_cluster", "cluster")],  # One is ahead, and one behind.
    indirect=["plane"],
)
async def test_another_clusters_etcd(request, scene, other, caplog):
    await scene.begin("secrets", etcd_servers=(request.getfixturevalue(other).etcd.url,))
    await scene.troubled("not the etcd")
    assert "the ledger cannot be used" in caplog.text
    await scene.race("secrets")
