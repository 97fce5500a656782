"""A read of many objects pauses for other work, and still shows one revision."""

import asyncio

import pytest

from muxd.api.events import Reason
from muxd.core.lane import Lane
from muxd_client import Selection
from tests.harness.wait import until
from tests.shim.wire import CONFIGMAPS, WATCH_LIST, events, listed, summary

NAMES = [f"c{i:02}" for i in range(40)]
RARE = NAMES[9::10]
SELECTION = Selection("configmaps", label_selector="rare")


@pytest.fixture(autouse=True)
def many(sim, monkeypatch):
    monkeypatch.setattr("muxd.aio.slices.SLICE_SECONDS", 0)
    for name in ("core.moment.RUN", "shim.watches._RUN"):
        monkeypatch.setattr(f"muxd.{name}", 3)
    for name in reversed(NAMES):
        sim.cluster.apply("configmaps", name, labels={"rare": ""} if name in RARE else {})


def in_a_pause(monkeypatch, meddle):
    """A search is held at its first pause until something has been done."""
    select, done = Lane.select, []

    def held(*arguments):
        work = select(*arguments)
        yield next(work)
        done.append(asyncio.ensure_future(meddle()))
        while not done[0].done():
            yield
        done[0].result()
        return (yield from work)

    monkeypatch.setattr(Lane, "select", held)
    return done


@pytest.fixture
def deletes_in_a_pause(sim, muxd, monkeypatch):
    async def delete():
        await muxd.client.progress(
            "configmaps", revision=sim.cluster.delete("configmaps", RARE[-1])
        )

    done = in_a_pause(monkeypatch, delete)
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


async def test_a_relist_during_a_pause_spoils_nothing(sim, muxd, monkeypatch):
    await muxd.client.list(SELECTION)
    (driver,), cluster = muxd.daemon.hub.drivers(), muxd.daemon.hub._session.cluster

    async def relist():
        cluster.mismatched(driver.source, Reason.DIVERGED, "a test")
        await until(lambda: driver.source.serving)

    in_a_pause(monkeypatch, relist)
    assert [o.name for o in (await muxd.client.list(SELECTION)).objects] == RARE
    assert driver.source.epoch > 1
