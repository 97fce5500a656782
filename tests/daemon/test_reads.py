"""List, Get and Progress."""

import asyncio

import grpc
import pytest

from muxd_client import (
    Consistency,
    EventType,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    Order,
    OutOfRangeError,
    Reference,
    Selection,
    UnavailableError,
)
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1.muxd_pb2_grpc import MuxdServiceStub
from tests.harness.wait import until
from tests.views.apps import APPS, working

BOTH = ("configmaps", "secrets")


def keys(result):
    return [f"{o.resource}:{o.namespace}/{o.name}" for o in result.objects]


async def test_a_fresh_list_waits_for_a_write_in_transit(sim, muxd):
    sim.cluster.apply("secrets", "doomed")
    await muxd.client.list(*BOTH)
    sim.faults.hold("secrets")
    revision = sim.cluster.delete("secrets", "doomed")
    fresh = asyncio.create_task(muxd.client.list(*BOTH))
    assert len((await muxd.client.list(*BOTH, consistency=Consistency.any())).objects) == 1
    await until(lambda: any(r.query.get("limit") == "10000" for r in sim.requests))
    assert not fresh.done()
    sim.faults.release("secrets")
    assert (keys(await fresh), (await fresh).revision) == ([], revision)


async def test_a_list_at_a_revision_and_a_watch_from_its_cursor(sim, muxd):
    await muxd.client.list(*BOTH)
    sim.cluster.apply("configmaps", "a")
    then = sim.cluster.apply("secrets", "b")
    sim.cluster.delete("configmaps", "a")
    last = sim.cluster.apply("secrets", "c")
    listed = await muxd.client.list(*BOTH, consistency=Consistency.exactly(then))
    assert (keys(listed), listed.revision) == (["configmaps:default/a", "secrets:default/b"], then)
    subscriber = muxd.subscribe(*BOTH, cursor=listed.cursor)
    await subscriber.reached(last)
    assert [name for _, name, _ in subscriber.changes] == ["a", "c"]
    assert (await muxd.client.list(*BOTH, consistency=Consistency.at_least(last))).revision == last


@pytest.mark.parametrize(
    ("consistency", "why"),
    [
        (Consistency.exactly(1), "history does not reach"),
        (Consistency.exactly(10**9), "only reached"),
        (Consistency.at_least(10**9), "only reached"),
    ],
)
async def test_a_revision_out_of_range(muxd, consistency, why):
    with pytest.raises(OutOfRangeError, match=why):
        await muxd.client.list(*BOTH, consistency=consistency)


async def test_the_earliest_state_and_the_last_change(sim, muxd):
    sim.cluster.apply("secrets", "s")
    start = (await muxd.client.list("secrets")).revision
    changed, current = sim.cluster.delete("secrets", "s"), sim.cluster.apply("services", "other")
    found = await muxd.client.get(
        Reference("secrets", "s", namespace="default"), consistency=Consistency.earliest(1)
    )
    assert (found.revision, keys(found)) == (start, ["secrets:default/s"])
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        selections = [pb.Selection(resource="secrets", namespaces=["default"])]
        request = pb.ProgressRequest(selections=selections, changed_since=start)
        response = await MuxdServiceStub(channel).Progress(request)
    assert (response.revision, response.changed) == (current, changed)


@pytest.mark.parametrize("namespaces", [(), ("a", "a-b", "b")])
async def test_pages_show_one_revision_in_key_order_on_any_replica(sim, start, namespaces):
    replicas = [await start(), await start()]
    for replica in replicas:
        await replica.client.list(*BOTH)
    expected = [(r, ns, name) for r in BOTH for ns in ("a-b", "a", "b") for name in "xy"]
    for resource, namespace, name in expected:
        sim.cluster.apply(resource, name, namespace)

    selections = [pb.Selection(resource=r, namespaces=namespaces) for r in BOTH]
    request, seen = pb.ListRequest(selections=selections, page_size=1), []
    while not seen or request.page_token:
        address = replicas[len(seen) % 2].daemon.grpc_address
        async with grpc.aio.insecure_channel(str(address)) as channel:
            page = await MuxdServiceStub(channel).List(request)
        seen += [(o.resource, o.namespace, o.name) for o in page.objects]
        request.page_token = page.next_page_token
        sim.cluster.apply("secrets", f"new{len(seen)}", "b")
        resource, namespace, name = expected[-len(seen)]
        sim.cluster.delete(resource, name, namespace)
    assert seen == expected


async def test_source_order_lists_what_cannot_share_a_revision(sim, muxd):
    sim.cluster.apply("componentstatuses", "etcd-0")
    sim.cluster.apply("configmaps", "c")
    with pytest.raises(FailedPreconditionError, match="ORDER_SOURCE"):
        await muxd.client.list("cs", "cm")
    listed = await muxd.client.list("cs", "cm", order=Order.SOURCE)
    assert ({o.name for o in listed.objects} >= {"etcd-0", "c"}, listed.revision) == (True, 0)


async def test_get_reads_several_objects_at_one_revision(sim, muxd):
    sim.cluster.apply("nodes", "n")
    revision = sim.cluster.apply("configmaps", "a,b=c")
    references = Reference("nodes", "n"), Reference("cm", "a,b=c", namespace="default")
    result = await muxd.client.get(*references, Reference("secrets", "none", namespace="default"))
    assert [o and o.name for o in result.objects] == ["n", "a,b=c", None]
    assert result.revision == revision

    cursor = (await muxd.client.get(references[0])).cursor
    subscriber = muxd.subscribe(Selection("no", field_selector="metadata.name=n"), cursor=cursor)
    sim.cluster.apply("nodes", "other")
    await subscriber.reached(sim.cluster.delete("nodes", "n"))
    assert [(kind, name) for kind, name, _ in subscriber.changes] == [("DELETED", "n")]
    with pytest.raises(InvalidArgumentError, match="namespaced"):
        await muxd.client.get(Reference("cm", "a"))


async def test_progress_brings_subscribers_a_bookmark(sim, start):
    sim.faults.bookmarks(enabled=False)
    muxd = await start(bookmark_interval=3600)
    merged, alone = await muxd.subscribe(*BOTH).synced(), await muxd.subscribe("cm").synced()
    revision = sim.cluster.apply("services", "unwatched")
    assert await muxd.client.progress("configmaps", revision=revision) == revision
    for subscriber in (merged, alone):
        await subscriber.reached(revision)
        assert subscriber.events[-1].type is EventType.BOOKMARK
    with pytest.raises(OutOfRangeError):
        await muxd.client.progress("configmaps", revision=revision + 1)


@pytest.mark.parametrize(
    ("selections", "error", "saying"),
    [
        ([], InvalidArgumentError, "at least one"),
        (["nothings"], NotFoundError, "nothings"),
        (["things.demo.example"], NotFoundError, "things.demo.example"),
        (["cm", "ConfigMap"], InvalidArgumentError, "configmaps is named twice"),
        (["events", "events.events.k8s.io"], InvalidArgumentError, "events is named twice"),
        ([Selection("cm", namespaces="../x")], InvalidArgumentError, "not a namespace"),
        ([Selection("cm", label_selector="a b")], InvalidArgumentError, "label selector"),
        ([Selection("cm", field_selector="data.a=b")], InvalidArgumentError, "select by 'data.a'"),
        ([Selection("cm", namespaces=[f"n{i}" for i in range(257)])], InvalidArgumentError, "256"),
    ],
)
async def test_a_bad_request_starts_no_source(muxd, selections, error, saying):
    with pytest.raises(error, match=saying):
        await muxd.client.list(*selections)
    assert not (await muxd.client.status()).sources


async def test_a_fresh_list_resets_nobody_where_nothing_can_be_proved(sim, start):
    muxd = await start(proofs="stream")
    bystander = await muxd.subscribe("events").synced()
    for name in "ab":
        sim.cluster.apply("events", name)
        revision = sim.cluster.apply("services", "unwatched")
        listed = await muxd.client.list("events", page_size=1)
        assert (listed.revision, listed.objects[-1].name) == (revision, name)
    assert not bystander.resets
    assert (await muxd.source("events")).frontier < revision


async def test_fresh_reads_obey_retry_after(sim, muxd):
    await muxd.client.list("cm")
    sim.faults.fail("configmaps", 429, verb="list", retry_after=30)
    sim.requests.clear()
    for _ in range(5):
        with pytest.raises(UnavailableError, match="429"):
            await muxd.client.list("cm")
    assert len([request for request in sim.requests if request.resource]) == 1


async def test_get_refuses_two_versions_of_one_resource(muxd):
    names = ("events", "events.events.k8s.io")
    with pytest.raises(InvalidArgumentError, match="two versions"):
        await muxd.client.get(*(Reference(name, "e", namespace="default") for name in names))


async def test_a_request_that_is_not_protobuf_is_an_invalid_argument(muxd):
    async with grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await channel.unary_unary("/muxd.v1.MuxdService/List")(b"\xff\xff")
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT


async def test_a_view_has_no_earliest_state_or_last_change(muxd):
    async with working(muxd), grpc.aio.insecure_channel(str(muxd.daemon.grpc_address)) as channel:
        stub, selections = MuxdServiceStub(channel), [pb.Selection(resource=APPS.name)]
        earliest = pb.Consistency(earliest=1)
        named = [pb.ObjectReference(resource=APPS.name, namespace="default", name="a")]
        for call in (
            stub.List(pb.ListRequest(selections=selections, consistency=earliest)),
            stub.Get(pb.GetRequest(references=named, consistency=earliest)),
            stub.Progress(pb.ProgressRequest(selections=selections, changed_since=1)),
        ):
            assert await call.code() is grpc.StatusCode.INVALID_ARGUMENT
            assert f"{APPS.name} is a view" in await call.details()
