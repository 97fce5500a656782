"""Every SDK against the daemon."""

import asyncio
import random

import pytest

from tests.harness.wait import until
from tests.sdk.remote import Refused, running

BOTH = ["configmaps", "secrets"]


async def test_resuming_after_every_event_here_and_in_another_process(sim, muxd, sdk, command):
    cursor = (await muxd.client.list(*BOTH)).cursor
    events = [f"default/e{i}" for i in range(3)]
    written = [(r, sim.cluster.apply(r, "x")) for r in BOTH * 3]
    written += [(r, sim.cluster.delete(r, "x")) for r in BOTH]
    async with running(command) as other:
        for driver in (sdk, other):
            await driver.connect(muxd)

        async def resume(turn, resources, cursor):
            driver = (sdk, sdk, other)[turn % 3]
            await driver("watch", resources=resources, cursor=cursor)
            return await driver.next_change()

        for turn, expected in enumerate(written):
            event = await resume(turn, BOTH, cursor)
            assert (event["resource"], event["revision"]) == expected
            cursor = event["cursor"]

        # Inside a shared revision too.
        for key in events:
            sim.cluster.apply("events", key.removeprefix("default/"))
        cursor = (await muxd.client.list("events")).cursor
        shared = sim.cluster.expire("events", events)
        for turn, key in enumerate(events):
            event = await resume(turn, ["events"], cursor)
            assert (f"default/{event['name']}", event["revision"]) == (key, shared)
            cursor = event["cursor"]


async def test_a_cursor_from_the_middle_of_a_snapshot_is_reset(sim, muxd, sdk):
    for name in "abc":
        sim.cluster.apply("configmaps", name)
    await muxd.client.list(*BOTH)
    await sdk.connect(muxd)
    await sdk("watch", resources=BOTH)
    cursor = (await sdk("read", count=2))["cursor"]
    sim.cluster.delete("configmaps", "a")
    await muxd.client.progress(*BOTH)
    await sdk("watch", resources=BOTH, cursor=cursor)
    events = [await sdk.next_change() for _ in range(4)]
    assert [e["type"] for e in events] == ["RESET", "ADDED", "ADDED", "SYNCED"]
    assert (events[0]["reason"], events[1]["name"], events[2]["name"]) == ("snapshot", "b", "c")


async def test_a_mirror_outlives_its_daemon(sim, start_daemon, socket_path, sdk):
    for name in ("kept", "changed", "deleted", "recreated"):
        sim.cluster.apply("configmaps", name)
    await sdk("connect", servers=[f"unix:{socket_path}"])
    async with start_daemon(socket_path):
        await sdk.mirror(BOTH)
        await sdk.changes(4)
    await sdk.becomes_stale()
    sim.cluster.apply("configmaps", "changed", data={"k": "v"})
    sim.cluster.delete("configmaps", "deleted")
    sim.cluster.delete("configmaps", "recreated")
    sim.cluster.apply("configmaps", "recreated")
    last = sim.cluster.apply("secrets", "new")
    sim.cluster.compact()
    assert await sdk.names() == {"kept", "changed", "deleted", "recreated"}

    async with start_daemon(socket_path):
        await sdk.wait_for(last)
        await sdk.becomes_fresh()
    assert await sdk.names() == {"kept", "changed", "recreated", "new"}
    assert sorted(await sdk.changes(5), key=lambda change: change[1]) == [
        ("MODIFIED", "changed"),
        ("DELETED", "deleted"),
        ("ADDED", "new"),
        ("DELETED", "recreated"),
        ("ADDED", "recreated"),
    ]


async def test_failover_to_a_lagging_replica(sim, start, start_daemon, socket_path, sdk):
    behind = await start()
    await behind.subscribe(*BOTH).synced()
    [lagging] = await until(lambda: sim.faults.watches("secrets"))
    lagging.stream.hold()
    await sdk("connect", servers=[f"unix:{socket_path}", str(behind.daemon.grpc_address)])
    async with start_daemon(socket_path):
        await sdk.mirror(BOTH)
        await sdk.wait_for(seen := sim.cluster.apply("secrets", "seen"))
    sim.cluster.apply("secrets", "s")
    last = sim.cluster.apply("configmaps", "c")

    await sdk.becomes_stale("secrets")
    assert ((await sdk("dump"))["revision"], await sdk.names()) == (seen, {"seen"})
    lagging.stream.release()
    await sdk.wait_for(last)
    assert await sdk.changes(3) == [("ADDED", "seen"), ("ADDED", "s"), ("ADDED", "c")]
    assert not (await behind.client.status()).resets


async def test_a_stalled_source_makes_the_mirror_stale_until_it_recovers(sim, muxd, sdk):
    await sdk.connect(muxd)
    await sdk.mirror(BOTH)
    await sdk.becomes_fresh()
    sim.faults.hold("secrets")
    sim.cluster.apply("secrets", "s")
    last = sim.cluster.apply("configmaps", "c")
    await sdk.becomes_stale("secrets")
    with pytest.raises(Refused, match="DEADLINE_EXCEEDED"):
        await sdk("wait_for", revision=last, timeout=0.1)
    assert await sdk.names() == set()

    sim.faults.release("secrets")
    await sdk.wait_for(last)
    await sdk.becomes_fresh()
    assert await sdk.names() == {"s", "c"}


async def test_a_mirror_asks_for_what_its_stream_would_never_say(sim, start, sdk):
    await sdk.connect(await start(bookmark_interval=3600))
    for name in "abc":
        sim.cluster.apply("events", name)
    await sdk.mirror(["events"])
    await sdk.changes(3)
    sim.cluster.expire("events", ["default/a", "default/b"])
    assert await sdk.changes(2) == [("DELETED", "a"), ("DELETED", "b")]

    await sdk.wait_for(unwatched := sim.cluster.apply("pods", "p"))
    assert (await sdk("dump"))["revision"] == unwatched


async def test_a_slow_consumer_stays_behind_in_the_daemon_and_misses_nothing(sim, muxd, sdk):
    await sdk.connect(muxd)
    await sdk("watch", resources=["configmaps"])
    await sdk.next_change()
    data = {"k": "x" * 500_000}
    written = [sim.cluster.apply("configmaps", "a", data=data) for _ in range(100)]
    await muxd.client.progress("configmaps")
    [subscription] = (await muxd.client.status()).subscriptions
    assert subscription.lag > 0
    assert [(await sdk.next_change())["revision"] for _ in written] == written


async def test_the_largest_object(sim, muxd, sdk):
    sim.cluster.apply("configmaps", "large", data={"k": "\x01" * (2**20 - 1)})
    await sdk.connect(muxd)
    await sdk("watch", resources=["configmaps"])
    await sdk.mirror(["configmaps"])
    [listed] = (await sdk("list", resources=["configmaps"]))["objects"]
    [mirrored] = (await sdk("dump"))["objects"]
    assert listed["size"] == mirrored["size"] == (await sdk.next_change())["size"] > 6_000_000


async def test_a_refusal_reaches_whoever_waits(muxd, sdk):
    await sdk.connect(muxd)
    with pytest.raises(Refused, match="NOT_FOUND") as refusal:
        await sdk.mirror(["widgets"])
    assert not refusal.value.retryable


async def test_a_configmap_is_never_seen_without_its_secret(api, proxy, namespace, start, sdk):
    """On kube-apiserver, with the stream of Secrets delayed."""
    await sdk.connect(await start(proxy.kubeconfig))
    await sdk.mirror(BOTH, namespace=namespace)
    delays = random.Random(0)
    proxy.delay("secrets", lambda: delays.uniform(0.05, 0.15))
    overtaken = 0

    async def write():
        nonlocal overtaken
        for i in range(30):
            await api.apply("secrets", f"pair-{i}", namespace)
            await api.apply("configmaps", f"pair-{i}", namespace)
            overtaken += proxy.backlog("secrets") > 0

    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        tasks.create_task(write())
        configs = set()
        while len(configs) < 30:
            objects = (await sdk("dump"))["objects"] or ()
            configs, secrets = ({o["name"] for o in objects if o["resource"] == r} for r in BOTH)
            assert configs <= secrets
    assert overtaken, "the delay never let a ConfigMap get ahead"
    assert await sdk.changes(60) == [("ADDED", f"pair-{i // 2}") for i in range(60)]
