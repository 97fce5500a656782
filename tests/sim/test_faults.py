import asyncio
import json
import time

import aiohttp
import pytest

from tests.harness.api import ApiError
from tests.harness.wait import until

CONFIGMAPS = "/api/v1/configmaps"
WATCH_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}


@pytest.fixture
def watch(sim, http):
    """Open a watch, by default from now. It is registered by the time its headers arrive."""

    async def open_watch(resource: str = "configmaps", **query) -> aiohttp.ClientResponse:
        defaults = {"watch": 1, "allowWatchBookmarks": 1, "resourceVersion": sim.cluster.revision}
        return await http.get(f"/api/v1/{resource}", params=defaults | query)

    return open_watch


async def read(response: aiohttp.ClientResponse) -> str:
    """The next event as `TYPE name` or `TYPE resourceVersion`, or `END`."""
    line = await asyncio.wait_for(response.content.readline(), 10)
    if not line:
        return "END"
    event = json.loads(line)
    metadata = event["object"]["metadata"]
    return f"{event['type']} {metadata.get('name') or metadata['resourceVersion']}"


@pytest.fixture
def quiet(client):
    async def nothing_arrives(response: aiohttp.ClientResponse) -> bool:
        # A round trip gives anything already sent the time to arrive.
        await client.request("GET", "/version")
        return not response.content.read_nowait() and not response.content.at_eof()

    return nothing_arrives


async def test_a_hold_stops_one_resource_while_lists_and_others_pass(sim, client, watch, quiet):
    held, other = await watch(), await watch("secrets")
    sim.faults.hold("configmaps")
    late = await watch()
    sim.cluster.apply("configmaps", "a")
    sim.cluster.apply("secrets", "s")
    assert sim.faults.close("configmaps") == 2

    assert await read(other) == "ADDED s"
    assert len((await client.list("configmaps"))["items"]) == 1
    assert await quiet(held) and await quiet(late)
    sim.faults.release("configmaps")
    for response in (held, late):
        assert [await read(response), await read(response)] == ["ADDED a", "END"]


async def test_frames_can_be_released_one_at_a_time(sim, watch, quiet):
    response = await watch()
    sim.faults.hold()
    for name in "abc":
        sim.cluster.apply("configmaps", name)
    sim.faults.release("configmaps", frames=2)
    assert [await read(response), await read(response)] == ["ADDED a", "ADDED b"]
    assert await quiet(response)
    sim.faults.release("configmaps")
    assert await read(response) == "ADDED c"


async def test_delays_keep_the_order(sim, watch):
    sim.faults.delay("configmaps", iter([0.1, 0]).__next__)
    response, started = await watch(), time.monotonic()
    sim.cluster.apply("configmaps", "slow")
    sim.cluster.apply("configmaps", "fast")
    assert await read(response) == "ADDED slow"
    assert time.monotonic() - started >= 0.1
    assert await read(response) == "ADDED fast"


async def test_a_cut_loses_held_frames(sim, watch):
    response = await watch()
    sim.faults.hold("configmaps")
    sim.cluster.apply("configmaps", "a")
    assert sim.faults.cut("configmaps") == 1
    assert sim.open_watches("configmaps") == 0
    sim.faults.release("configmaps")
    with pytest.raises(aiohttp.ClientPayloadError):
        await read(response)


async def test_silence_strikes_only_open_watches_and_outlasts_a_close(sim, watch, quiet):
    dead = await watch()
    sim.faults.silence("configmaps")
    alive = await watch()
    sim.cluster.apply("configmaps", "a")
    sim.faults.close("configmaps")
    assert [await read(alive), await read(alive)] == ["ADDED a", "END"]
    assert await quiet(dead)
    assert sim.open_watches("configmaps") == 1
    dead.close()
    await until(lambda: sim.open_watches("configmaps") == 0)


async def test_garbage_and_injected_frames_take_their_turn(sim, watch):
    response = await watch()
    sim.cluster.apply("configmaps", "a")
    sim.faults.inject(None, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "1"}}})
    sim.faults.garble("configmaps")
    assert [await read(response), await read(response)] == ["ADDED a", "BOOKMARK 1"]
    with pytest.raises(ValueError):
        await read(response)


async def test_a_lost_event_is_replayed_to_a_reopened_watch(sim, watch):
    start, response = sim.cluster.revision, await watch()
    sim.faults.lose("configmaps")
    sim.cluster.apply("configmaps", "lost")
    sim.cluster.apply("configmaps", "next")
    assert await read(response) == "ADDED next"
    assert await read(await watch(resourceVersion=start)) == "ADDED lost"


async def test_bookmarks_can_be_switched_off_and_sent_by_hand(sim, watch, quiet):
    sim.bookmark_interval = 0.01
    sim.faults.bookmarks("configmaps", enabled=False)
    off, events = await watch(), await watch("events")
    unwanted, on = await watch("pods", allowWatchBookmarks=0), await watch("secrets")
    expected = f"BOOKMARK {sim.cluster.apply('nodes', 'n')}"
    assert [await read(on), await read(on)] == [expected] * 2
    assert await quiet(off) and await quiet(events)
    sim.faults.bookmark()
    assert await read(off) == expected
    assert await quiet(unwanted)


async def test_a_watch_list_can_be_refused_or_never_end(sim, watch):
    sim.cluster.apply("configmaps", "a")
    sim.faults.watch_list(mode="refused")
    assert (await watch(**WATCH_LIST)).status == 422
    assert (await watch()).status == 200

    sim.faults.watch_list("configmaps", mode="endless")
    response = await watch(**WATCH_LIST)
    sim.cluster.apply("configmaps", "b")
    assert [await read(response), await read(response)] == ["ADDED a", "ADDED b"]


async def test_failures_match_by_resource_and_verb_and_run_out(sim, http, watch):
    sim.faults.fail("configmaps", 429, verb="list", times=2, retry_after=7, text="slow down")
    assert (await watch()).status == (await http.get("/api/v1/secrets")).status == 200
    for _ in range(2):
        response = await http.get(CONFIGMAPS)
        assert (response.status, response.headers["Retry-After"]) == (429, "7")
        assert await response.text() == "slow down"
    assert (await http.get(CONFIGMAPS)).status == 200


async def test_failures_last_until_cleared(sim, http):
    sim.faults.fail("configmaps", 403)
    sim.faults.fail(None, 503)
    assert (await (await http.get(CONFIGMAPS)).json())["reason"] == "Forbidden"
    sim.faults.clear("configmaps")
    assert (await http.get(CONFIGMAPS)).status == (await http.get("/apis")).status == 503
    sim.faults.clear()
    assert (await http.get(CONFIGMAPS)).status == 200


async def test_watches_can_expire_or_end_at_once(sim, client):
    sim.faults.expire_watches("configmaps", times=1)
    sim.faults.empty_watches("configmaps")
    [event] = [event async for event in client.watch("configmaps")]
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
    assert [event async for event in client.watch("configmaps")] == []


async def test_a_second_page_can_fail_or_break_off(sim, client):
    sim.cluster.apply("configmaps", "a")
    sim.cluster.apply("configmaps", "b")
    sim.faults.fail_second_page("configmaps", 500, times=1)
    sim.faults.truncate_second_page("configmaps", times=1)
    rest = {"continue": (await client.list("configmaps", limit=1))["metadata"]["continue"]}
    with pytest.raises(ApiError, match="500"):
        await client.list("configmaps", **rest)
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.list("configmaps", **rest)
    assert len((await client.list("configmaps", **rest))["items"]) == 1


async def test_a_held_list_arrives_stale(sim, client):
    sim.faults.hold_lists("configmaps")
    listing = asyncio.create_task(client.list("configmaps"))
    await until(lambda: any(request.verb == "list" for request in sim.requests))
    sim.cluster.apply("configmaps", "a")
    await client.list("secrets")
    assert not listing.done()
    sim.faults.release_lists("configmaps")
    assert (await listing)["items"] == []


@pytest.mark.parametrize("refuse", [True, False])
async def test_going_offline_and_coming_back(sim, http, watch, refuse):
    start, response = sim.cluster.revision, await watch()
    sim.faults.offline(refuse=refuse)
    sim.cluster.apply("configmaps", "meanwhile")
    with pytest.raises(aiohttp.ClientPayloadError):
        await read(response)
    with pytest.raises(aiohttp.ClientConnectionError) as raised:
        await http.get(CONFIGMAPS)
    assert isinstance(raised.value, aiohttp.ClientConnectorError) == refuse
    sim.faults.online()
    assert await read(await watch(resourceVersion=start)) == "ADDED meanwhile"


async def test_a_misspelt_resource_is_an_error_and_not_a_fault_that_misses(sim):
    with pytest.raises(KeyError, match="not installed"):
        sim.faults.hold("configmap")
