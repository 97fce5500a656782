"""A frozen API server is noticed within unreachableAfter, and a slow one is waited for."""

import asyncio
import contextlib

import pytest

from muxd.aio.tasks import now
from muxd.api.errors import Unreachable
from muxd.api.request import AtLeast, Fresh, Order, Selection
from muxd.api.upstream import UpstreamError
from muxd.config import SourceConfig
from tests.drivers.rig import Rig
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual

LIMIT = 1.5 + 0.01  # The default, in virtual seconds.


def freeze(link) -> asyncio.Event:
    """Requests hang, as after SIGSTOP, until the event is set."""
    thawed, get, arrive = asyncio.Event(), link.get, link._arrive

    async def frozen_get(*arguments, timeout=60.0, **options):
        try:
            await asyncio.wait_for(thawed.wait(), timeout)
        except TimeoutError:
            raise UpstreamError("no answer in time") from None
        return await get(*arguments, timeout=timeout, **options)

    async def frozen_arrive(*arguments):
        await thawed.wait()
        return await arrive(*arguments)

    link.get, link._arrive = frozen_get, frozen_arrive
    return thawed


def listing(muxd, resource="pods", consistency=Fresh()):  # noqa: B008
    return muxd.hub.list([Selection(resource)], Order.DEFAULT, consistency, caller=CALLER)


async def refusal_takes(call) -> float:
    began = now()
    with pytest.raises(Unreachable, match="is not answering"):
        await call
    return now() - began


CALLS = {
    "fresh list": listing,
    "future list": lambda muxd: listing(muxd, consistency=AtLeast(10**6)),
    "first list": lambda muxd: listing(muxd, "secrets", AtLeast()),
    "unknown name": lambda muxd: listing(muxd, "gadgets"),
    "fresh get": lambda muxd: muxd.hub.get([("pods", "a", "x")], Fresh(), caller=CALLER),
    "progress": lambda muxd: muxd.hub.progress([Selection("pods")], 0, caller=CALLER),
    "watch from now": lambda muxd: muxd.hub.watch(
        [Selection("pods")], Order.DEFAULT, Fresh(), caller=CALLER
    ),
}


@pytest.mark.parametrize("call", CALLS)
@virtual
async def test_what_needs_upstream_is_refused_and_the_rest_is_served(call):
    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        await muxd.subscribe("pods")
        freeze(muxd.link)
        assert await refusal_takes(CALLS[call](muxd)) < LIMIT
        assert await refusal_takes(CALLS[call](muxd)) < 0.11
        assert len((await listing(muxd, consistency=AtLeast())).objects) == 1


@virtual
async def test_the_start_does_not_wait_for_it():
    muxd, began = Rig(sources=(SourceConfig(resource="pods"),)), now()
    thawed = freeze(muxd.link)
    async with muxd:
        await muxd.hub.readiness.start()
        assert now() - began < LIMIT
        await asyncio.sleep(1)
        assert "is not answering" in muxd.hub.readiness.why_not
        thawed.set()
        await asyncio.sleep(5)
        assert muxd.hub.is_ready


@virtual
async def test_one_freeze_earns_no_patience_for_the_next():
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        for _ in range(3):
            thawed = freeze(muxd.link)
            assert await refusal_takes(listing(muxd)) < LIMIT
            await asyncio.sleep(7.4)
            thawed.set()
            await asyncio.sleep(3)


@virtual
async def test_a_slow_read_is_waited_for():
    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        await muxd.subscribe("pods")
        muxd.link.slow["pods"] = (began := now()) + 4
        assert len((await listing(muxd)).objects) == 1
        assert now() - began > 4


@pytest.mark.parametrize("excuse", ["a watch is flowing", "muxd itself was paused"])
@virtual
async def test_a_late_answer_to_the_probe_is_not_silence_if(excuse):
    async def flow():
        while True:
            muxd.link.last_answer = now()
            await asyncio.sleep(1)

    def pause():
        loop._now += 3.5

    async with Rig() as muxd:
        muxd.cluster.put("pods", "a/x")
        await muxd.subscribe("pods")
        loop = asyncio.get_running_loop()
        loop.call_later(4.5, freeze(muxd.link).set)
        if excuse == "a watch is flowing":
            muxd.tasks.spawn(flow(), "a watch")
        else:
            loop.call_later(0.5, pause)
        assert len((await listing(muxd)).objects) == 1


@virtual
async def test_the_ledger_answers_a_fresh_read_without_the_api_server():
    async with Rig(ledger="sound") as muxd:
        muxd.cluster.put("pods", "a/x")
        await muxd.subscribe("pods")
        await asyncio.sleep(10)
        freeze(muxd.link)
        with contextlib.suppress(Unreachable):
            await listing(muxd, "gadgets")
        assert muxd.hub.upstream_is_silent
        muxd.cluster.put("leases", "a/x")
        assert (await listing(muxd)).revision == muxd.cluster.revision("pods")
