"""However dear a legal request is, it is done in slices, and a caller can queue only so many."""

import asyncio
import gc
import random

import aiohttp
import grpc
import pytest
from yarl import URL

from muxd.api.events import Reason
from muxd.api.selectors import MAX_SELECTOR_BYTES
from muxd.core.lane import Lane
from muxd_client import Consistency, Reference, Selection
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from tests.harness.wait import until
from tests.production.counted import SLICE, Counted
from tests.shim.wire import WATCH_LIST, events

PODS, CHANGES, NAMESPACES, NODES = 6000, 3000, 256, 100
METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def longest(term, opening="", closing=""):
    """A selector at the limit, of as many terms as fit."""
    text, room = "", MAX_SELECTOR_BYTES - len(opening + closing)
    for i in range(room):
        if len(more := f"{text},{term.format(i)}".lstrip(",")) > room:
            break
        text = more
    return opening + text + closing


# Every Pod matches each.
SELECTORS = [
    ("labelSelector", longest("!k{}")),
    ("labelSelector", longest("{}", "shard in (", ")")),
    ("labelSelector", longest("shard<1{:03}")),
    ("fieldSelector", longest("metadata.name!={}")),
]


def write_pod(sim, i, version=0):
    spec, labels = {"nodeName": f"n{i % NODES}"}, {"shard": str(i % NODES), "v": str(version)}
    return sim.cluster.apply("pods", f"p{i}", f"ns{i % NAMESPACES}", labels, spec=spec)


class Rude:
    """Each request checks its answer, so that none can pass by doing nothing."""

    def __init__(self, sim, muxd, http, past, changed):
        self.sim, self.muxd, self.http, self.past, self.changed = sim, muxd, http, past, changed

    async def list(self, query, expected=PODS, **headers):
        url = URL(f"/api/v1/pods?{query}", encoded=True)
        async with self.http.get(url, headers=headers) as response:
            assert response.headers["X-Muxd-Served-From"] == "memory"
            assert len((await response.json())["items"]) == expected

    async def watch(self, params, expected):
        async with self.http.get("/api/v1/pods", params={"watch": "1"} | params) as response:
            stream = events(response)
            for _ in range(expected):
                assert (await anext(stream))["type"] in ("ADDED", "MODIFIED")

    def resume(self, n, key, selector):
        expected = sum(i % NODES == n for i in self.changed)
        return self.watch({"resourceVersion": str(self.past), key: selector}, expected)

    async def grpc_list(self, selection, **options):
        assert len((await self.muxd.client.list(selection, **options)).objects) == PODS

    async def snapshot(self, selection, **options):
        subscriber = self.muxd.subscribe(selection, **options)
        await until(lambda: len(subscriber.state) == PODS, 120)

    async def get(self):
        named = [Reference("pods", f"p{i}", namespace=f"ns{i}") for i in range(NAMESPACES)]
        found = await self.muxd.client.get(*named, consistency=Consistency.exactly(self.past))
        assert all(it.uid for it in found.objects)

    async def observe(self):
        assert "muxd_event_loop_lag_seconds" in await (await self.http.get("/metrics")).text()
        assert (await self.muxd.client.status()).sources
        assert await self.muxd.client.progress("pods")

    def requests(self):
        exact = f"resourceVersion={self.past}&resourceVersionMatch=Exact"
        for key, text in SELECTORS:
            yield self.list(f"resourceVersion=0&{key}=" + "".join(f"%{ord(c):02x}" for c in text))
        yield self.list("resourceVersion=0" + "&%41" * 40_000)
        yield self.list("", Accept=METADATA)
        yield self.list(exact)
        yield self.list(f"{exact}&limit=10&labelSelector=none", 0)
        yield self.list(f"{exact}&limit=10", 10)
        yield self.watch(WATCH_LIST | dict(SELECTORS[:1]), PODS)
        yield self.watch({"resourceVersion": str(self.past)}, CHANGES)
        for n in range(NODES):
            yield self.resume(n, "fieldSelector", f"spec.nodeName=n{n}")
            yield self.resume(n, "labelSelector", f"v,shard={n}")
        for n in range(1, 4):  # No index helps these.
            yield self.resume(n, "labelSelector", f"shard>{n - 1},shard<{n + 1}")
        everywhere = Selection("pods", namespaces=[f"ns{i}" for i in range(NAMESPACES)])
        dear = Selection("pods", label_selector=SELECTORS[0][1], field_selector=SELECTORS[3][1])
        yield self.grpc_list(everywhere)
        yield self.snapshot(everywhere, metadata_only=True)
        yield self.snapshot(dear)
        yield self.get()
        yield self.observe()


@pytest.fixture
async def http(muxd):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(total=None)
    address = f"http://{muxd.daemon.http_address}"
    async with aiohttp.ClientSession(address, connector=connector, timeout=timeout) as session:
        yield session


async def test_no_step_exceeds_its_slice(sim, muxd, http, monkeypatch):
    rng, counted = random.Random(0), Counted()
    past = max(write_pod(sim, i) for i in range(PODS))
    bystander = await muxd.subscribe("configmaps").synced()
    await muxd.client.list("pods", page_size=1000)
    gc.collect()  # Or the finalizers of earlier tests' garbage would be counted.
    changed = rng.sample(range(PODS), CHANGES)
    with counted.counting(muxd.daemon.hub.dispatcher, monkeypatch):
        unindexed = [{"watch": "1", "labelSelector": f"shard!={n}"} for n in range(40)]
        crowd = [
            await http.get("/api/v1/pods", params=p | {"resourceVersion": str(past)})
            for p in unindexed
        ]
        for i in changed[:100]:
            write_pod(sim, i, 1)
        for response in crowd:
            assert (await anext(events(response)))["type"] == "MODIFIED"
            response.close()
        for i in changed[100:]:
            write_pod(sim, i, 1)
        sim.cluster.apply("secrets", "unwatched")

        rng.shuffle(requests := list(Rude(sim, muxd, http, past, changed).requests()))
        await asyncio.gather(*requests, bystander.reached(sim.cluster.apply("configmaps", "c")))

        for subscriber in muxd.subscribers[1:]:
            await subscriber.close()
        pods = next(d.source for d in muxd.daemon.hub.drivers() if d.source.name == "pods")
        muxd.daemon.hub._session.cluster.mismatched(pods, Reason.DIVERGED, "a test")
        await until(lambda: pods.serving, 120)

    # A slice ends with the unit of work that passes its end.
    assert counted.longest_step[0] <= 2 * SLICE, counted.longest_step
    assert counted.longest_turn <= 5 * SLICE
    assert counted.lines > 500 * SLICE
    assert not bystander.resets


async def test_without_a_clock_one_such_list_would(sim, muxd, http, monkeypatch):
    for i in range(PODS):
        write_pod(sim, i)
    await muxd.client.list("pods")
    counted = Counted()
    counted.clock = lambda: 0
    with counted.counting(muxd.daemon.hub.dispatcher, monkeypatch):
        await http.get("/api/v1/pods", params=dict(SELECTORS[:1]))
    assert counted.longest_step[0] > 10 * SLICE


@pytest.fixture
async def stuck(sim, monkeypatch):
    """Every read of these Pods goes on until the event is set."""
    select, released = Lane.select, asyncio.Event()

    def held(lane, *arguments):
        while lane.filter.resource == "pods" and not released.is_set():
            yield
        return (yield from select(lane, *arguments))

    monkeypatch.setattr(Lane, "select", held)
    for i in range(1100):
        write_pod(sim, i)
    yield released
    released.set()


@pytest.mark.parametrize("params", [{}, WATCH_LIST])
async def test_a_caller_with_too_much_queued_gets_429(start, stuck, monkeypatch, params):
    muxd = await start(max_queued_per_caller=2)
    queued = muxd.daemon.hub.turns.queued
    monkeypatch.setattr("muxd.api.request.Caller.key", property(lambda it: it.description))
    async with aiohttp.ClientSession(f"http://{muxd.daemon.http_address}") as http:

        def get(path="pods", user="rude"):
            return http.get(f"/api/v1/{path}", params=params, headers={"User-Agent": user})

        waiting = [asyncio.ensure_future(get()) for _ in range(2)]
        await until(lambda: queued.total() == 2)
        refused = await get()
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        status = await refused.json()
        assert (status["reason"], status["details"]) == (
            "TooManyRequests",
            {"retryAfterSeconds": 1},
        )
        assert (await get("secrets")).status == 200  # It is small.
        waiting.append(asyncio.ensure_future(get(user="other")))
        await until(lambda: queued.total() == 3)

        stuck.set()
        for response in await asyncio.gather(*waiting):
            assert response.status == 200
            response.close()
        await until(lambda: not queued)


async def test_over_grpc_a_connection_is_told_when_to_try_again(start, stuck):
    muxd = await start(max_queued_per_caller=1)
    queued, pods = muxd.daemon.hub.turns.queued, [pb.Selection(resource="pods", label_selector="v")]
    await muxd.client.progress("pods")
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        stub = MuxdServiceStub(channel)
        first = stub.Watch(pb.WatchRequest(selections=pods))
        await until(lambda: queued)
        for call in (
            stub.List(pb.ListRequest(selections=pods)),
            stub.Watch(pb.WatchRequest(selections=pods)),
        ):
            assert await call.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            assert (await call.trailing_metadata())["grpc-retry-pushback-ms"] == "1000"
        stuck.set()
        while pb.EVENT_TYPE_SYNCED not in [event.type for event in (await first.read()).events]:
            pass
        assert not queued
