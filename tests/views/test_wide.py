"""Views on a cluster whose revisions take theirs past 64 bits."""

import asyncio
import json

import grpc
import pytest

from muxd.api.record import MAX_REVISION, MAX_VIEW_REVISION
from muxd_client import Consistency, OutOfRangeError, Reference, Selection
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.sparse import SparseProxy, widen
from tests.harness.wait import until
from tests.views.apps import APPS, NANOSECONDS, SPAN, leap, working

NAME, PATH = APPS.name, "/apis/test.example/v1/namespaces/default/apps"


@pytest.fixture
async def sim(sim):
    leap(sim, NANOSECONDS)
    return sim


@pytest.fixture
async def stub(muxd):
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        yield MuxdServiceStub(channel)


def shim(muxd):
    return Api(f"http://{muxd.daemon.http_address}")


def get(api, path, **query):
    return api.request("GET", path, params={key: str(value) for key, value in query.items()})


async def test_every_read_takes_and_gives_the_whole_revision(sim, muxd):
    client, b = muxd.client, Reference(NAME, "b", namespace="default")
    async with working(muxd):
        reader = await muxd.subscribe(NAME).synced()
        written = sim.cluster.apply("configmaps", "c", data={"outputs": "a,b,c"})
        listed = await client.list(NAME, page_size=1)
        revisions = [item.revision for item in listed.objects]
        assert [divmod(r // 1000, 10**5) for r in revisions] == [
            (written, ordinal) for ordinal in (99_997, 99_998, 99_999)
        ]
        assert revisions == [revision_of(item.object) for item in listed.objects]
        assert listed.revision == revisions[-1]

        later = sim.cluster.delete("configmaps", "c") * SPAN
        assert await client.progress(NAME, revision=later) > later
        then = await client.get(b, consistency=Consistency.exactly(listed.revision))
        assert (then.revision, then.objects) == (listed.revision, listed.objects[1:2])
        assert (await client.get(b, consistency=Consistency.at_least(later))).objects == (None,)

        starts = {"cursor": listed.cursor}, {"after_revision": listed.revision}
        for subscriber in reader, *(muxd.subscribe(NAME, **start) for start in starts):
            await until(lambda s=subscriber: len(s.of("DELETED")) == 3)
            assert (subscriber.changes[-3:], subscriber.resets) == (reader.changes[3:], [])
        status, view = await client.status(), await muxd.source(NAME)
        assert MAX_REVISION < view.history_start < later < view.frontier
        assert view.frontier in {subscription.revision for subscription in status.subscriptions}

        # Nothing but the minimum has the view move on to a foreign write.
        foreign = sim.cluster.apply("services", "unwatched") * SPAN
        snapshot = await muxd.subscribe(NAME, minimum_revision=foreign).synced()
        assert snapshot.of("SYNCED")[0].revision > foreign


async def test_a_mirror_follows_and_waits(sim, muxd):
    async with working(muxd), muxd.client.mirror(NAME) as mirror:
        await mirror.wait_synced()
        written = sim.cluster.apply("configmaps", "c", data={"outputs": "a,b"})
        foreign = sim.cluster.apply("services", "unwatched")
        await mirror.wait_for(str(foreign * SPAN), timeout=30)
        assert mirror.revision // SPAN == foreign
        assert [item.revision // SPAN for item in mirror.list(NAME)] == [written] * 2


async def test_the_http_api_pages_resumes_and_bookmarks(sim, muxd):
    sim.cluster.apply("configmaps", "c", data={"outputs": "a,b"})
    async with working(muxd), shim(muxd) as api:
        await muxd.subscribe(NAME).synced()
        first = await get(api, PATH, limit=1)
        listed, token = revision_of(first), first["metadata"]["continue"]
        written = sim.cluster.apply("configmaps", "c", data={"outputs": "x"})
        x = await get(api, f"{PATH}/x", resourceVersion=written * SPAN)
        assert revision_of(x) // SPAN == written

        second = await get(api, PATH, **{"limit": 1, "continue": token})
        assert (revision_of(second), second["items"][0]["metadata"]["name"]) == (listed, "b")
        exact = await get(api, PATH, resourceVersion=listed, resourceVersionMatch="Exact")
        assert exact["items"] == first["items"] + second["items"]
        options = {"allowWatchBookmarks": "true", "timeoutSeconds": 1}
        events = [e async for e in api.watch(NAME, resourceVersion=listed, **options)]
        assert [e["type"] for e in events[:3]] == ["DELETED", "DELETED", "ADDED"]

        options |= {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
        watch = api.watch(NAME, resourceVersion=listed, **options)
        assert [revision_of((await anext(watch))["object"]) for _ in "12"] == [revision_of(x)] * 2
        await watch.aclose()
        with pytest.raises(ApiError, match=": 400 "):
            await get(api, PATH, resourceVersion=MAX_VIEW_REVISION + 1)


async def test_a_revision_from_before_the_build_is_gone_at_once(sim, muxd):
    """Nothing can extend a view's history, so to wait for that would be to wait for ever."""
    async with working(muxd), shim(muxd) as api:
        built = (await muxd.subscribe(NAME).synced()).of("SYNCED")[0].revision
        early = await muxd.subscribe(NAME, after_revision=built - SPAN).synced()
        assert early.resets == ["expired"]
        for revision in built - SPAN, NANOSECONDS:
            [event] = [e async for e in api.watch(NAME, resourceVersion=revision)]
            assert event["object"]["code"] == 410


async def test_a_subscriber_and_its_cursor_cross_64_bits(sim, muxd):
    leap(sim, MAX_REVISION // SPAN - 2)
    async with working(muxd):
        reader = await muxd.subscribe(NAME).synced()
        for name in "abc":
            await reader.reached(sim.cluster.apply("configmaps", name) * SPAN)
        assert reader.changes[0][2] < MAX_REVISION < reader.changes[-1][2]
        resumed = muxd.subscribe(NAME, cursor=reader.of("ADDED")[0].cursor)
        await resumed.reached(reader.changes[-1][2])
    assert (resumed.changes, resumed.resets, reader.resets) == (reader.changes[1:], [], [])


async def test_a_worker_of_an_older_sdk_is_told_to_upgrade(stub):
    names = {"group": "old.example", "version": "v1", "plural": "olds", "kind": "Old"}
    primary = pb.Selection(resource="configmaps")
    call = stub.Derive()
    await call.write(
        pb.DeriveRequest(definition=pb.ViewDefinition(**names, code_version="1", primary=primary))
    )
    with pytest.raises(grpc.aio.AioRpcError, match="upgrade its muxd SDK") as refusal:
        async for response in call:
            assert not response.HasField("built")
    assert refusal.value.code() is grpc.StatusCode.FAILED_PRECONDITION


async def test_a_twin_that_is_no_revision_is_refused(stub):
    of = {"selections": [pb.Selection(resource="configmaps")]}
    one = [pb.ObjectReference(resource="configmaps", namespace="default", name="a")]

    def calls(text):
        yield "wide_revision", stub.Progress(pb.ProgressRequest(**of, wide_revision=text))
        for name in "wide_at_least", "wide_exactly":
            rule = pb.Consistency(**{name: text})
            yield name, stub.List(pb.ListRequest(**of, consistency=rule))
            yield name, stub.Get(pb.GetRequest(references=one, consistency=rule))
        for name in "wide_after_revision", "wide_minimum_revision":
            yield name, stub.Watch(pb.WatchRequest(**of, **{name: text})).read()

    too_large = str(MAX_VIEW_REVISION + 1)
    for text in (
        "x",
        "-1",
        "+1",
        "01",
        " 1",
        "1_0",
        "1e30",
        "٣",
        "\x1b[2J",
        too_large,
        "9" * 100_000,
    ):
        for name, call in calls(text):
            with pytest.raises(grpc.aio.AioRpcError) as refusal:
                await call
            why = refusal.value.details()
            assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
            assert why.startswith(f"{name} must be") and why.isprintable() and len(why) < 200
    with pytest.raises(grpc.aio.AioRpcError, match="exclude one another"):
        await stub.Progress(pb.ProgressRequest(**of, revision=1, wide_revision="2"))


async def test_a_real_resource_takes_a_twin_but_never_reaches_a_wide_revision(sim, muxd, stub):
    request = pb.ProgressRequest(selections=[pb.Selection(resource="configmaps")])
    request.wide_revision = str(sim.cluster.apply("configmaps", "a"))
    assert (await stub.Progress(request)).revision == sim.cluster.revision

    wide = MAX_VIEW_REVISION
    ahead = muxd.subscribe("configmaps", after_revision=wide)
    reads = (
        muxd.client.list("configmaps", consistency=Consistency.exactly(wide)),
        muxd.client.progress("configmaps", revision=wide),
    )
    outcomes = await asyncio.gather(*reads, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [OutOfRangeError] * 2
    assert (await ahead.synced()).resets == ["ahead"]
    assert str(wide) not in json.dumps([dict(request.query) for request in sim.requests])


async def test_on_a_real_cluster_a_cut_resumes_on_another_replica(cluster, api, namespace, start):
    scoped = {
        "primary": Selection("configmaps", namespaces=namespace),
        "inputs": [Selection("secrets", namespaces=namespace)],
    }
    async with SparseProxy(cluster) as proxy:
        one, other = await start(proxy.kubeconfig), await start(proxy.kubeconfig)
        async with working(one, **scoped), working(other, **scoped):
            first, _ = [await muxd.subscribe(NAME).synced() for muxd in (one, other)]
            await api.apply("configmaps", "c", namespace, data={"outputs": "a,b"})
            await api.apply("serviceaccounts", "foreign", namespace)
            last = widen(revision_of(await api.apply("secrets", "s", namespace)))
            await until(lambda: len(first.changes) == 4)
            resumed = other.subscribe(NAME, cursor=first.of("ADDED")[0].cursor)
            await resumed.reached(first.changes[-1][2])
    assert (resumed.changes, resumed.resets) == (first.changes[1:], [])
    assert first.changes[-1][2] // SPAN == last
