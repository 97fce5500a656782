"""A merge costs by what changed, and not by its width. Work is counted in lines of muxd run."""

import asyncio
import contextlib
import sys
from collections import Counter
from pathlib import Path

import pytest

import muxd
from muxd.aio.tasks import now
from muxd.api.resource import Resource
from muxd.core import proof
from muxd.rpc import messages
from tests.drivers.rig import Rig
from tests.simulation import history, server
from tests.simulation.clock import virtual

QUIET = [f"quiet{i}s" for i in range(249)]
EVENTS = 20
# Bookmarks and reviews of a stall do visit every lane, but by the clock and not for each event.
UNTIMED = {"bookmark_interval": 60, "stall_after": 60}
_PACKAGE = str(Path(muxd.__file__).parent)


@pytest.fixture(autouse=True)
def _quiet_resources(monkeypatch):
    for plural in QUIET:
        resource = Resource(group="", version="v1", plural=plural, kind=plural.title())
        monkeypatch.setitem(history.RESOURCES, plural, resource)
        monkeypatch.setitem(server._BY_PLURAL, plural, plural)


@contextlib.contextmanager
def counting():
    """By file."""
    lines, before = Counter(), sys.gettrace()

    def trace(frame, event, _):
        if (path := frame.f_code.co_filename).startswith(_PACKAGE):
            lines[Path(path).name] += event == "line"
            return trace
        return None

    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(before)


async def merging(rig, width):
    """A subscriber that has everything so far, and whose batches are encoded as for gRPC."""
    subscriber = await rig.subscribe("pods", *QUIET[: width - 1])
    subscription, read = subscriber.subscription, subscriber.subscription.next

    async def encoded():
        messages.batch(batch := await read(), subscription, messages.Form(False, False))
        return batch

    subscription.next = encoded
    await rig.hold(subscriber)
    await asyncio.sleep(1)
    return subscriber


async def cost_of_events(rig):
    with counting() as lines:
        for _ in range(EVENTS):
            rig.cluster.put("pods", "a/x")
            await asyncio.sleep(0.05)  # Long enough for each to arrive by itself.
    return lines.total()


@virtual
async def test_an_event_among_250_resources_costs_what_it_does_among_2():
    async def cost(width):
        async with Rig(**UNTIMED) as rig:
            subscriber = await merging(rig, width)
            seen = len(subscriber.events)
            lines = await cost_of_events(rig)
            assert len(subscriber.events) == seen + EVENTS
            return lines

    assert await cost(250) < 1.1 * await cost(2)


@virtual
async def test_so_does_one_that_is_held(monkeypatch):
    monkeypatch.setattr(proof, "_REVIEW_SECONDS", 60)  # That too goes by the clock.

    async def cost(width):
        async with Rig(**UNTIMED) as rig:
            subscriber = await merging(rig, width)
            seen = len(subscriber.events)
            rig.session.rules.budget.rate = 0.1
            for _ in range(2):  # The first spends the turns that were saved up.
                rig.cluster.put("leases", "a/x")
                rig.cluster.put("pods", "a/x")
                await asyncio.sleep(0.3)
            lines = await cost_of_events(rig)
            assert len(subscriber.events) <= seen + 2
            return lines

    assert await cost(250) < 1.1 * await cost(2)


@virtual
async def test_a_source_that_has_met_a_need_is_asked_for_what_came_meanwhile():
    async with Rig(server.ApiServer(bookmarks=False), **UNTIMED) as rig:
        subscriber = await merging(rig, 3)
        seen = len(subscriber.events)
        for _ in range(100):
            rig.cluster.put("leases", "a/x")
            rig.cluster.put("pods", "a/x")
            await asyncio.sleep(0.01)
        await asyncio.sleep(1)
        assert len(subscriber.events) == seen + 100


@virtual
async def test_an_event_outside_the_merge_releases_one_that_overtook_it():
    async with Rig(server.ApiServer(bookmarks=False), **UNTIMED) as rig:
        await rig.subscribe("pods", "secrets")  # This puts secrets in the domain.
        subscriber = await merging(rig, 2)
        for resource in ("pods", QUIET[0]):
            rig.link.refusing[resource] = 500, now() + 60  # No list can help.
        rig.link.lagging["secrets"] = now() + 0.5
        rig.cluster.put("secrets", "a/y")
        rig.cluster.put("pods", "a/z")
        await asyncio.sleep(0.4)
        assert subscriber.events[-1] != "ADDED a/z"
        await asyncio.sleep(0.3)
        assert subscriber.events[-1] == "ADDED a/z"
