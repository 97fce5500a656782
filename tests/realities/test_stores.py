"""Whole runs on stores that are not etcd."""

import pytest

from tests.harness.api import Api
from tests.harness.proxy import FaultProxy
from tests.harness.sparse import SparseProxy
from tests.realities.scene import BUSY, QUIET, staged

MODES = {
    "list": {},
    "marker": {"proofs": "stream", "markers": (BUSY, QUIET)},
    "bookmark": {"proofs": "stream"},
    "ledger": {"proofs": "stream"},
}


async def whole_run(scene, proxy, proof):
    for resource in (BUSY, QUIET):
        await scene.api.apply(resource, "marker", scene.namespace)
    etcd = (scene.cluster.etcd.url,) if proof == "ledger" else ()
    await scene.start(proxy.kubeconfig, etcd_servers=etcd, **MODES[proof])
    await scene.merge()
    await scene.race(proxy)
    assert (await scene.source(QUIET)).proofs.get(proof)
    if proof != "bookmark":  # Each would take a second.
        await scene.play(3)
        await scene.read_fresh()
    if proof == "list":
        await scene.resume_elsewhere()
    await scene.check()


@pytest.mark.parametrize("proof", MODES)
async def test_kine(kine_cluster, proof):
    async with FaultProxy(kine_cluster) as proxy, staged(kine_cluster) as scene:
        await whole_run(scene, proxy, proof)


@pytest.mark.parametrize("proof", ["list", "marker"])
async def test_large_sparse_revisions(cluster, proof):
    async with (
        SparseProxy(cluster) as proxy,
        staged(cluster, Api(proxy.url, token=cluster.token)) as scene,
    ):
        await whole_run(scene, proxy, proof)
    assert {len(str(revision)) for _, _, revision in scene.merged.changes} == {19}
