import json
import os
import select
import signal
from pathlib import Path

import pytest
from grpc import StatusCode

from muxd.sim import ResourceType
from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.views import AsyncWorker
from tests.client.standin import StandIn, added, batch
from tests.harness.wait import until
from tests.views.apps import APPS, NANOSECONDS, SPAN, leap


async def test_json_lines(sim, client):
    first = sim.cluster.apply("configmaps", "a", labels={"app": "web"})
    watch = await client("watch", "cm,secrets", "-l", "app=web", "-o", "json")
    snapshot, synced = await watch.event(), await watch.event()
    assert snapshot.pop("object")["kind"] == "ConfigMap"
    assert snapshot == {"type": "ADDED", "resource": "configmaps", "revision": str(first)}
    assert list(synced) == ["type", "revision", "cursor"]

    written = sim.cluster.apply("secrets", "b", labels={"app": "web"})
    sim.cluster.apply("configmaps", "a", labels={})
    change, left = await watch.event(), await watch.event()
    assert list(change) == ["type", "resource", "revision", "cursor", "object"]
    assert (change["resource"], change["revision"]) == ("secrets", str(written))
    assert (left["type"], left["leftSelector"]) == ("DELETED", True)


async def test_table(sim, client):
    revision = str(sim.cluster.apply("configmaps", "a\x1b[2J\nb", "shop"))
    sim.cluster.apply("configmaps", "elsewhere")
    watch = await client("watch", "cm", "-n", "shop")
    assert (await watch.line()).split() == ["REVISION", "EVENT", "RESOURCE", "OBJECT"]
    assert (await watch.line()).split() == [revision, "ADDED", "configmaps", r"shop/a\x1b[2J\nb"]
    assert (await watch.line()).split()[1] == "SYNCED"


async def test_a_views_wide_revisions(sim, daemon, client):
    leap(sim, NANOSECONDS)
    async with (worker := AsyncWorker(str(daemon.grpc_address), APPS)).running():
        await worker.wait_ready(30)
        listed = json.loads(await (await client("list", APPS.name, "-o", "json")).output())
        written = sim.cluster.apply("configmaps", "a")
        watch = await client("watch", APPS.name, "--from", listed["revision"])
        header, row = await watch.line(), await watch.line()
        revision = row.split()[0]
        assert (int(revision) // SPAN, row.index("ADDED")) == (written, header.index("EVENT"))
        assert f'"{revision}"' in await (await client("status", "-o", "json")).output()


async def test_starts(sim, client):
    sim.cluster.apply("configmaps", "old")
    listed = json.loads(await (await client("list", "cm", "-o", "json")).output())
    now = await client("watch", "cm", "--now", "-o", "json")
    assert json.loads(await now.line())["type"] == "BOOKMARK"
    sim.cluster.apply("configmaps", "new")
    for watch in (
        now,
        await client("watch", "cm", "--cursor", listed["cursor"], "-o", "json"),
        await client("watch", "cm", "--from", listed["revision"], "-o", "json"),
    ):
        assert (await watch.event())["object"]["metadata"]["name"] == "new"


async def test_a_reset_says_why(sim, client):
    watch = await client("watch", "cm", "--from", sim.cluster.revision + 1000, "-o", "json")
    reset = await watch.event()
    assert (reset["type"], reset["reason"], "message" in reset) == ("RESET", "ahead", True)


async def test_it_rides_out_a_restart(sim, muxd, start_daemon, socket_path):
    async with start_daemon(socket_path):
        watch = await muxd("watch", "cm", "-o", "json", "--server", f"unix:{socket_path}")
        assert (await watch.event())["type"] == "SYNCED"
    assert len(await watch.log_until("reconnecting")) == 1
    async with start_daemon(socket_path):
        assert await watch.log_until("reconnected") == ["muxd: reconnected"]
        sim.cluster.apply("configmaps", "after")
        while (event := await watch.event())["type"] != "ADDED":
            pass
        assert event["object"]["metadata"]["name"] == "after"


async def test_a_flapping_connection_does_not_flood_the_log(muxd):
    streams = [[batch(added(f"c{n}"))] for n in range(5)] + [[(StatusCode.NOT_FOUND, "gone")]]
    async with StandIn(*streams) as server:
        code, out, err = await (await muxd("watch", "cm", "--server", server.address)).finish()
    assert (code, out.count("ADDED"), err.count("reconnecting")) == (1, 5, 1)
    assert {request.order for request in server.requests} == {pb.ORDER_UNSPECIFIED}


async def test_an_indented_object_stays_on_one_line(muxd):
    async with StandIn([batch(added(object=b'{\r\n  "a": "x\\ny"\r\n}'))]) as server:
        watch = await muxd("watch", "cm", "-o", "json", "--server", server.address)
        assert await watch.event() == {"type": "ADDED", "object": {"a": "x\ny"}}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["widgets"], 1, "widgets"),
        (["gadgets"], 2, "gadgets.a.example"),
        (["cm", "configmaps"], 2, "configmaps"),
        (["cm", "-l", "a in b"], 2, "label selector"),
        (["cm", "--field-selector", "spec.x=1"], 2, "spec.x"),
        (["cm", "--cursor", "garbage"], 2, "cursor"),
        (["cm", "cs"], 1, "--order source"),
    ],
)
async def test_bad_input(sim, client, arguments, code, message):
    for group in ("a.example", "b.example"):
        sim.cluster.install(ResourceType("gadgets", "Gadget", group=group, custom=True))
    assert message in await (await client("watch", *arguments)).failure(code)


async def test_a_cursor_from_another_subscription(client):
    cursor = json.loads(await (await client("list", "cm", "-o", "json")).output())["cursor"]
    assert "cursor" in await (await client("watch", "secrets", "--cursor", cursor)).failure(2)


@pytest.mark.parametrize("objects", [0, 2000], ids=["quiet", "busy"])
async def test_it_ends_quietly_with_its_reader(sim, client, objects):
    for n in range(objects):
        sim.cluster.apply("configmaps", f"c{n}")
    reader, writer = os.pipe()
    watch = await client("watch", "cm", "-o", "json", stdout=writer)
    os.close(writer)
    await until(lambda: select.select([reader], [], [], 0)[0])
    os.close(reader)
    assert await watch.finish() == (0, "", "")


async def test_ctrl_c_ends_it_quietly_while_output_is_blocked(sim, client):
    sim.cluster.apply("configmaps", "large", data={"k": "x" * 500_000})
    reader, writer = os.pipe()
    watch = await client("watch", "cm", "-o", "json", stdout=writer)
    await until(lambda: not select.select([], [writer], [], 0)[1])
    watch.process.send_signal(signal.SIGINT)
    assert await watch.finish() == (-signal.SIGINT, "", "")
    os.close(reader)
    os.close(writer)


async def test_output_that_cannot_be_written(client):
    with Path(os.devnull).open("rb") as read_only:
        watch = await client("watch", "cm", stdout=read_only)
    assert "cannot write the output" in await watch.failure(1)
