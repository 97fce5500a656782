"""A read of many objects pauses for other work, and still shows one revision."""

import asyncio

import pytest

from muxd.api.events import Reason
from muxd.hub.read import Read
from muxd_client import Selection
from tests.shim.wire import CONFIGMAPS, WATCH_LIST, events, listed, summary

NAMES = [f"c{i:02}" for i in range(40)]
RARE = NAMES[9::10]
SELECTION = Selection("configmaps", label_selector="rare")


@pytest.fixture(autouse=True)
def many(sim, monkeypatch):
    for name in ("hub.read._STRETCH", "core.reader._STRETCH", "shim.watches._RUN"):
        monkeypatch.setattr(f"muxd.{name}", 3)
    for name in reversed(NAMES):
        sim.cluster.apply("configmaps", name, labels={"rare": ""} if name in RARE else {})


@pytest.fixture
def deletes_in_a_pause(sim, muxd, monkeypatch):
    """The last object goes at a search's first pause, and muxd knows before it looks again."""
    reach, done = Read.reach, []

    async def meddling(read, places):
        if not done:
            done.append(sim.cluster.delete("configmaps", RARE[-1]))
            await muxd.client.progress("configmaps", revision=done[0])
        return await reach(read, places)

    monkeypatch.setattr(Read, "reach", meddling)
    yield
    assert done


async def test_a_grpc_list(muxd, deletes_in_a_pause):
    assert [o.name for o in (await muxd.client.list(SELECTION)).objects] == RARE


async def test_an_http_page(shim, deletes_in_a_pause):
    response = await shim.get(CONFIGMAPS, params={"labelSelector": "rare", "limit": "4"})
    assert await listed(response) == (RARE, "memory")
    assert "continue" not in (await response.json())["metadata"]


async def test_a_snapshot(muxd):
    assert (await muxd.subscribe(SELECTION).synced()).names == set(RARE)


async def test_initial_events_stay_in_revision_order(shim):
    stream = events(await shim.get(CONFIGMAPS, params=WATCH_LIST))
    assert [summary(await anext(stream))[1] for _ in NAMES] == NAMES[::-1]


async def test_a_relist_during_a_pause_begins_the_list_again(sim, muxd, monkeypatch):
    await muxd.client.list(SELECTION)
    (driver,), page = muxd.daemon.hub.drivers(), Read.page
    cluster = muxd.daemon.hub._session.cluster

    def interrupted(*args):
        asyncio.get_running_loop().call_soon(
            cluster.mismatched, driver.source, Reason.DIVERGED, "a test"
        )
        monkeypatch.setattr(Read, "page", page)
        return page(*args)

    monkeypatch.setattr(Read, "page", interrupted)
    assert [o.name for o in (await muxd.client.list(SELECTION)).objects] == RARE
    assert driver.source.epoch > 1
