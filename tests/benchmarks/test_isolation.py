"""The clients of the isolation cases notice work that was not done, and count refusals."""

import pytest

from benchmarks.case import Invalid, Run
from benchmarks.rig import bystander, lister, load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.objects import CONFIG_MAPS, PODS, SECRETS
from tests.harness.wait import until

NODES = 3


@pytest.fixture
async def cluster(tmp_path):
    run = Run(repeats=1, directory=tmp_path)
    async with stage.simulated(run, pods=2 * NODES, nodes=NODES) as cluster:
        yield cluster


async def written(cluster, resource, count):
    """Waits for that many more writes."""
    after = cluster.sim.cluster.revision
    await until(lambda: len(cluster.sim.cluster.history(resource.name, after)) >= count)


@pytest.mark.parametrize("foreign", [True, False])
async def test_a_bystander_writes_a_foreign_resource_if_asked(cluster, foreign):
    async with bystander.standing(cluster.direct, cluster, foreign=foreign) as waits:
        await written(cluster, CONFIG_MAPS, 3)
    assert waits.events >= 3
    assert (len(cluster.sim.cluster.history(SECRETS.name)) > 1) is foreign


async def test_a_bystander_that_misses_an_event_spoils_the_run(cluster):
    async def lose_one():
        async with bystander.standing(cluster.direct, cluster):
            cluster.sim.faults.lose(CONFIG_MAPS.name)
            await written(cluster, CONFIG_MAPS, 2)

    with pytest.raises(Invalid, match="1 lost"):
        await lose_one()


async def test_a_storm_is_checked_against_each_nodes_changes(cluster, tmp_path):
    # The simulator cannot select by node.
    async with following(Run(repeats=1, directory=tmp_path), cluster) as muxd:
        left_at = cluster.revision
        missed = [await cluster.write() for _ in range(2 * NODES)]
        async with load.resuming(muxd.http, cluster, left_at) as crowd:
            assert (await crowd.settle(missed)).require_whole().deliveries == len(missed)
        async with load.resuming(muxd.http, cluster, left_at + 1) as crowd:
            assert (await crowd.settle(missed)).lost == 1


async def test_a_refused_list_is_counted_and_made_again(cluster):
    cluster.sim.faults.fail(PODS.name, 429, verb="list", times=2, retry_after=0)
    async with lister.listing(cluster.direct, PODS) as caller:
        assert (await caller.burst([""] * 3, cluster.count)).refusals == 2


async def test_a_list_of_the_wrong_objects_spoils_the_run(cluster):
    async with lister.listing(cluster.direct, PODS) as caller:
        with pytest.raises(Invalid, match="had 0 objects"):
            await caller.burst(["", "absent"], cluster.count)
