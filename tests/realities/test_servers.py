"""API servers as they are deployed: several, with caches turned off, and with queues."""

import asyncio
import contextlib

import pytest

from tests.harness.api import Api
from tests.harness.balancer import Balancer
from tests.harness.cluster import ControlPlane
from tests.harness.proxy import FaultProxy
from tests.harness.wait import until
from tests.realities.scene import BUSY, QUIET, staged

UNCACHED = "limitranges"


@pytest.fixture(scope="module")
def pair():
    with ControlPlane(apiservers=2, extra_args=[f"--watch-cache-sizes={UNCACHED}#0"]) as cluster:
        yield cluster


async def test_bookmarks_are_solicited_from_two_servers_behind_one_address(pair, tmp_path):
    async with Balancer(*pair.urls) as balancer, staged(pair) as scene:
        kubeconfig = pair.write_kubeconfig(tmp_path / "k", server=f"https://{balancer.address}")
        await scene.start(kubeconfig, proofs="stream")
        await scene.merge()
        before = (await scene.source(QUIET)).proofs.get("bookmark", 0)
        for _ in range(4):
            await scene.merged.reached(await scene.write(BUSY))
        # One that was asked of the wrong server would have been asked for again.
        assert (await scene.source(QUIET)).proofs["bookmark"] - before == 4
        assert all(balancer.connections[url] > 1 for url in pair.urls)
        await scene.check()


async def test_a_source_without_a_watch_cache(pair):
    async with FaultProxy(pair) as proxy, staged(pair) as scene:
        await scene.start(proxy.kubeconfig, quiet=UNCACHED)
        await scene.merge()
        await scene.race(proxy)
        await scene.play(2)
        await scene.read_fresh()
        await scene.check()
        metrics = await scene.api.request("GET", "/metrics")
    cached = [line for line in metrics.splitlines() if "watch_cache_initializations" in line]
    assert QUIET in str(cached)
    assert UNCACHED not in str(cached)


async def test_proofs_that_wait_in_a_priority_level_hold_only_those_who_need_them(pair, tmp_path):
    async with staged(pair) as scene:
        token = await scene.account("list", "watch", "create")
        await confine(scene)
        await scene.start(pair.write_kubeconfig(tmp_path / "k", token=token))
        await scene.merge()
        async with Api(pair.url, token=token, ca_file=pair.ca_file) as api, crowding(scene, api):
            waiting = await queued(scene)
            revision = await scene.write(BUSY)
            await scene.bystanders[BUSY].reached(revision)
            assert (await scene.merged.told("stalled")).resource == QUIET
            assert await queued(scene) > waiting
            assert not scene.merged.changes
        await scene.merged.reached(revision)
        await scene.check()


async def confine(scene):
    """Give the scene's service account a priority level of three seats."""
    queue = {"type": "Queue", "queuing": {"queues": 1, "handSize": 1}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": queue}
    level = {"type": "Limited", "limited": limited}
    await scene.api.apply("prioritylevelconfigurations", "narrow", spec=level)
    account = {"name": "muxd", "namespace": scene.namespace}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [{k: ["*"] for k in ("verbs", "apiGroups", "resources", "namespaces")}],
    }
    schema = {"priorityLevelConfiguration": {"name": "narrow"}, "rules": [rule]}
    await scene.api.apply("flowschemas", "narrow", spec=schema)

    async def is_in_force():
        return (await scene.api.get("flowschemas", "narrow")).get("status")

    await until(is_in_force)


async def queued(scene):
    table = await scene.api.request("GET", "/debug/api_priority_and_fairness/dump_priority_levels")
    header, *rows = ([cell.strip() for cell in line.split(",")] for line in table.splitlines())
    return next(int(row[header.index("WaitingRequests")]) for row in rows if row[0] == "narrow")


@contextlib.asynccontextmanager
async def crowding(scene, api):
    """Fill the level with writes whose bodies are slow to come."""
    over = asyncio.Event()

    async def body():
        yield b'{"metadata":'
        await over.wait()
        yield b'{"generateName":"slow-"}}'

    async def is_full():
        return await queued(scene) >= 2

    path = f"/api/v1/namespaces/{scene.namespace}/endpoints"
    headers = {"Content-Type": "application/json"}
    async with asyncio.TaskGroup() as writes:
        for _ in range(5):
            writes.create_task(api.request("POST", path, data=body(), headers=headers))
        await until(is_full)
        yield
        over.set()
