"""What thirty views of the same inputs ask of the API server, on virtual time."""

import asyncio
import contextlib
from collections import Counter
from dataclasses import replace

import pytest

import muxd_client
from muxd.aio.tasks import now
from muxd.api.request import AtLeast, Order, Selection
from muxd.core.derived import view_revision
from muxd_client.views import Lookup
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.disk import Disk
from tests.simulation.server import ApiServer
from tests.views.apps import APPS
from tests.views.rig import ViewRig

KINDS, OBJECTS = 30, 2000
INPUTS = [Selection("pods"), Selection("secrets")]


def kind(number):
    return replace(
        APPS,
        plural=f"kind{number}s",
        kind=f"Kind{number}",
        primary=muxd_client.Selection("pods", label_selector=f"kind={number}"),
        related=lambda pod: [Lookup("secrets", namespace="a", name=pod["metadata"]["name"])],
    )


@contextlib.asynccontextmanager
async def serving(count, objects=OBJECTS, **settings):
    async def write_leases():
        while True:
            muxd.cluster.put("leases", "a/foreign")
            await asyncio.sleep(0.1)

    async with ViewRig(api=ApiServer(page=objects), **settings) as muxd:
        keys = [f"a/o{i}" for i in range(objects)]
        muxd.cluster.put("secrets", *keys)
        for number in range(KINDS):
            muxd.cluster.put("pods", *keys[number::KINDS], kind=str(number))
        muxd.tasks.spawn(write_leases(), "foreign writer")
        await asyncio.gather(*(muxd.work(kind(number)) for number in range(count)))
        await asyncio.sleep(10)
        yield muxd


async def read(muxd, number, revision):
    name = kind(number).name
    wanted = AtLeast(view_revision(revision, muxd.source(name).tag))
    return await muxd.hub.list([Selection(name)], Order.DEFAULT, wanted, caller=CALLER)


async def prove(muxd):
    """In the way that owes the views no bookmark."""
    return (await muxd.hub.progress(INPUTS, 0, caller=CALLER, changed_since=1))[0]


def proofs(muxd, since):
    """Every request but the sources' own watches, which end once a minute."""
    kinds = Counter(request.kind for request in muxd.link.requests if request.time > since)
    return kinds.total() - kinds["kube-system"] - kinds["watch"]


@virtual
async def test_a_write_costs_thirty_views_no_more_proofs_than_one_and_idle_views_cost_none():
    costs = {}
    for count in 1, KINDS:
        async with serving(count) as muxd:
            began = now()
            await asyncio.sleep(30)
            assert proofs(muxd, began) == 0
            for resource in ("pods", "secrets") * 2:
                revision = muxd.cluster.put(resource, "a/o0", kind="0")
                await asyncio.sleep(3)
                assert muxd.source(kind(0).name).progress.frontier >= view_revision(revision, 0)
            costs[count] = proofs(muxd, began)
    assert 0 < costs[KINDS] <= costs[1] + 1


@virtual
async def test_a_read_that_the_inputs_have_been_proved_for_asks_and_waits_for_nothing():
    async with serving(KINDS, objects=60) as muxd:
        proved = await prove(muxd)
        began = now()
        for number in range(KINDS):
            assert len((await read(muxd, number, proved)).objects) == 2
        assert (proofs(muxd, began), now() - began < 0.002) == (0, True)


@pytest.mark.parametrize("slow", ["pods", "secrets"])  # The first also gives the revision.
@virtual
async def test_nor_does_it_wait_behind_a_read_that_they_have_not_been_proved_for(slow):
    async with serving(1, objects=60) as muxd:
        proved = await prove(muxd)
        muxd.link.slow[slow] = now() + 5
        later = muxd.cluster.put("leases", "a/other")
        waiting = muxd.tasks.spawn(read(muxd, 0, later), "a later read")
        await asyncio.sleep(0.5)
        began = now()
        await read(muxd, 0, proved)
        assert (now() - began < 0.002, waiting.done()) == (True, False)


@virtual
async def test_after_a_restart_they_share_a_backfill_and_nobody_is_reset():
    disk, names = Disk(), [kind(number).name for number in range(KINDS)]
    async with serving(KINDS, objects=60, disk=disk, state_secrets=False) as muxd:
        subscribers = await asyncio.gather(*map(muxd.subscribe, names))
        cursors = {name: it.cursor for name, it in zip(names, subscribers, strict=True)}
        for number in range(KINDS):
            muxd.cluster.delete("secrets", f"a/o{number}")
            await asyncio.sleep(0.2)
    async with ViewRig(api=muxd.api, disk=disk.reboot(1), state_secrets=False) as muxd:
        await asyncio.gather(*(muxd.work(kind(number)) for number in range(KINDS)))
        resumed = await asyncio.gather(*(muxd.subscribe(n, cursor=cursors[n]) for n in names))
        assert [it.events for it in resumed] == [[f"MODIFIED a/o{i}"] for i in range(KINDS)]
        assert len(muxd.times("exact list")) == 1
