"""What a worker is told about its view, on virtual time."""

import asyncio
from dataclasses import replace

from muxd.aio.tasks import now
from tests.simulation.clock import virtual
from tests.simulation.history import CUSTOM
from tests.views.apps import APPS
from tests.views.rig import ViewRig

VIEW = replace(APPS, primary="pods")


@virtual
async def test_each_built_is_followed_by_the_condition_and_a_returning_worker_gets_both():
    async with ViewRig() as muxd:
        first = await muxd.work(VIEW)
        await asyncio.sleep(60)
        await first.leave()
        second = await muxd.work(VIEW)
        await asyncio.sleep(60)
    assert first.news == ["syncing", "built", "live served"]
    assert second.news == ["syncing served", "built", "live served"]


@virtual
async def test_a_required_input_that_is_not_installed_is_missing_until_it_is():
    async with ViewRig() as muxd:
        muxd.api.installed = False
        worker = muxd.register(replace(VIEW, inputs=["secrets", CUSTOM]))
        await asyncio.sleep(60)
        assert (worker.news[-1], CUSTOM in worker.message) == ("missing", True)
        muxd.api.installed = True
        await asyncio.sleep(60)
        assert worker.news[-2:] == ["built", "live served"]


@virtual
async def test_a_first_build_is_stale_while_an_input_fails_or_hangs_or_the_worker_is_silent():
    async with ViewRig() as muxd:
        muxd.cluster.put("pods", "a/x")
        muxd.refuse("secrets", 500, 20)
        worker = muxd.register(VIEW)
        await asyncio.sleep(10)
        assert (worker.news[-1], "secrets" in worker.message) == ("stale", True)
        worker.answering.clear()
        await asyncio.sleep(60)
        assert (worker.news[-1], worker.message) == ("stale", "its worker is not answering")
        worker.answering.set()
        await asyncio.sleep(1)
        assert worker.news[-2:] == ["built", "live served"]

    async with ViewRig() as muxd:
        muxd.link.lagging["secrets"] = muxd.link.slow["secrets"] = now() + 1000
        worker = muxd.register(VIEW)
        await asyncio.sleep(180)
        assert worker.news[-1] == "stale"


@virtual
async def test_a_worker_that_is_sent_away_hears_why_and_is_not_told_syncing_on_its_return():
    broken = replace(VIEW, build=lambda *_: [{}], on_error=lambda *_: [{}])
    async with ViewRig() as muxd:
        muxd.cluster.put("pods", "a/x")
        for expected in ["syncing", "stale"], ["stale"]:
            worker = muxd.register(broken)
            await asyncio.wait([worker.task])
            assert (worker.news, "it has no name" in worker.message) == (expected, True)


@virtual
async def test_a_view_that_is_stale_for_too_long_is_no_longer_served():
    async with ViewRig(max_stale=30) as muxd:
        worker = await muxd.work(VIEW)
        worker.answering.clear()
        muxd.cluster.put("pods", "a/x")
        await asyncio.sleep(40)
        assert worker.news[2:5] == ["live served", "stale served", "stale"]
