"""Resuming, audiences, optional inputs, costs, and workers that go wrong."""

import sys

import pytest

from muxd.cli.kubeconfig import kubeconfig_for
from muxd.cli.status import _sections
from muxd.sim import ResourceType
from muxd_client import InvalidArgumentError
from muxd_client.views import Input
from tests.harness import tools
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.wait import until
from tests.shim.clients.programs import Program
from tests.views.apps import APPS, SPAN, build, working

PATH = "/apis/test.example/v1/apps"


def shim(muxd):
    return Api(f"http://{muxd.daemon.http_address}")


async def test_a_replica_that_starts_after_a_build_failed_agrees_with_one_that_saw_it(sim, start):
    def served(subscriber):
        return {
            name: {**event.object, "metadata": event.object["metadata"] | {"resourceVersion": ""}}
            for (_, name), event in subscriber.state.items()
        }

    sim.cluster.apply("configmaps", "c", data={"outputs": "a,b"})
    one = await start()
    async with working(one):
        first = await one.subscribe(APPS.name).synced()
        assert first.names == {"a", "b"}
        sim.cluster.apply("configmaps", "c", data={"outputs": "a,b", "fail": "no"})
        await until(lambda: first.names == {"c"})
        before = len(first.changes)

        other = await start()
        async with working(other):
            second = await other.subscribe(APPS.name).synced()
            assert served(second) == served(first)
            sim.cluster.apply("secrets", "s")
            sim.cluster.apply("configmaps", "d")
            sim.cluster.apply("configmaps", "c", data={"outputs": "a,b"})
            await until(lambda: first.names == second.names == {"a", "b", "d"})
            assert second.changes == first.changes[before:]
            assert served(second) == served(first)


async def test_a_cut_inside_a_revision_resumes_on_another_replica(sim, start):
    sim.cluster.apply("configmaps", "broken", data={"fail": "no"})
    one, other = await start(), await start()
    async with working(one), working(other), shim(other) as api:
        first, second = [await m.subscribe(APPS.name).synced() for m in (one, other)]
        assert first.names == second.names == {"broken"}
        assert "default/broken: RuntimeError: no" in "".join(_sections(await one.client.status()))
        sim.cluster.apply("configmaps", "c", data={"outputs": "a,b,c"})
        await until(lambda: len(first.changes) == len(second.changes) == 3)
        assert first.changes == second.changes
        cut = next(event for event in first.events if event.name == "a")
        resumed = other.subscribe(APPS.name, cursor=cut.cursor)
        await resumed.reached(first.changes[-1][2])
        assert (resumed.changes, resumed.resets) == (first.changes[1:], [])
        watch = api.watch(APPS.name, resourceVersion=cut.revision)
        for _, _, revision in first.changes[1:]:
            assert revision_of((await anext(watch))["object"]) == revision
        await watch.aclose()


async def test_another_version_or_a_raw_revision_is_gone(sim, start):
    one, other = await start(), await start()
    async with working(one), working(other, code_version="2"), shim(other) as api:
        first, _ = [await m.subscribe(APPS.name).synced() for m in (one, other)]
        raw = sim.cluster.apply("configmaps", "c")
        await until(lambda: first.changes)
        for revision in first.changes[0][2], raw:
            [event] = [e async for e in api.watch(APPS.name, resourceVersion=revision)]
            assert event["object"]["code"] == 410


async def test_access_granted_and_revoked_while_away_shows_on_resume(sim, muxd):
    sim.cluster.apply("configmaps", "c")
    async with working(muxd):
        cursor = await (await muxd.subscribe(APPS.name).synced()).close()
        sim.cluster.apply("secrets", "grant", user="ann")
        resumed = muxd.subscribe(APPS.name, cursor=cursor)
        await resumed.reached(sim.cluster.delete("secrets", "grant") * SPAN)
    seen = [(e.previous_audience, e.audience) for e in resumed.of("MODIFIED")]
    assert (seen, resumed.resets) == ([((), ("ann",)), (("ann",), ())], [])


async def test_an_optional_input_is_absent_then_present_then_stalled_then_back(sim, muxd):
    things = ResourceType("things", "Thing", group="x.example", custom=True)
    sim.cluster.apply("configmaps", "c")
    async with working(muxd, inputs=["secrets", Input(things.name, optional=True, deadline=1)]):
        reader = await muxd.subscribe(APPS.name).synced()

        def absent():
            return [event.object["status"]["absent"] for event in reader.state.values()]

        assert absent() == [[things.name]]
        sim.cluster.install(things)
        await until(lambda: absent() == [[]])
        sim.faults.hold(things.name)
        sim.cluster.apply(things.name, "held")
        sim.cluster.apply("configmaps", "c")
        await until(lambda: absent() == [[things.name]])
        sim.faults.release(things.name)
        await until(lambda: absent() == [[]])


async def test_one_change_costs_one_build_and_one_event(sim, muxd):
    for i in range(200):
        sim.cluster.apply("configmaps", f"c{i}", data={"name": f"s{i}"})
    calls = []
    async with working(muxd, build=lambda *args: calls.append(1) or build(*args)):
        reader = await muxd.subscribe(APPS.name).synced()
        await reader.reached(sim.cluster.apply("secrets", "s7") * SPAN)
    assert (len(calls), [name for _, name, _ in reader.changes]) == (201, ["c7"])


async def test_more_changes_than_ordinals_reset_the_view(sim, muxd, monkeypatch):
    monkeypatch.setattr("muxd.views.publisher.ORDINALS", 2)
    async with working(muxd):
        reader = await muxd.subscribe(APPS.name).synced()
        sim.cluster.apply("configmaps", "c", data={"outputs": "a,b,c"})
        await reader.synced(2)
    assert (reader.resets, reader.names) == (["rebuilt"], set("abc"))


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"build": lambda *_: [{}], "on_error": lambda *_: [{}]}, "it has no name"),
        ({"inputs": ["ev"]}, "events cannot be an input"),
        ({"inputs": ["bads"]}, "it is a view"),
    ],
)
async def test_a_bad_view_is_told_why_is_503_and_harms_no_other(sim, muxd, caplog, changes, why):
    sim.cluster.apply("configmaps", "c")
    async with working(muxd), working(muxd, plural="bads", kind="Bad", **changes):
        await until(
            lambda: any(why in r.getMessage() for r in caplog.records if "client" in r.name)
        )
        assert (await muxd.subscribe(APPS.name).synced()).names == {"c"}
        async with shim(muxd) as api:
            with pytest.raises(ApiError, match=": 503 "):
                await api.request("GET", PATH.replace("apps", "bads"))


async def test_a_second_worker_waits_and_a_dead_one_leaves_the_view_stale(muxd, caplog):
    async with working(muxd):
        reader = await muxd.subscribe(APPS.name).synced()
        async with working(muxd):
            await until(lambda: "already has a worker" in caplog.text)
    await reader.told("stale", "its worker has gone")


async def test_a_real_resources_name_ends_the_worker(muxd):
    with pytest.raises(InvalidArgumentError, match="the cluster's"):
        async with working(muxd, group="events.k8s.io", plural="events"):
            await until(lambda: False)


async def test_kubectl_reads_the_inventory_example(sim, muxd, tmp_path, pytestconfig):
    (kubeconfig := tmp_path / "shim").write_text(kubeconfig_for(muxd.daemon.http_address))
    kubectl = tools.find("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"
    worker = pytestconfig.rootpath / "examples/inventory/worker.py"
    sim.cluster.apply("configmaps", "n", labels={"inventory": ""}, data={"a": "Up"})
    async with Program.running(sys.executable, worker, f"--server={muxd.daemon.grpc_address}"):
        await muxd.subscribe("sandboxes.demo.example").synced()
        await muxd.subscribe("tallies.demo.example").synced()
        for arguments, shown in (
            ("get sandbox n-a -o json", '"Up"'),
            ("get tally n -o json", '"Up": 1'),
            ("api-resources", "Sandbox"),
        ):
            async with Program.running(*kubectl, *arguments.split()) as program:
                assert shown in await program.output()
        async with Program.running(*kubectl, "get", "sandboxes", "-w") as watch:
            await watch.until(lambda: "n-a" in watch.stdout, "the list")
            sim.cluster.apply("configmaps", "n", labels={"inventory": ""}, data={"b": "Up"})
            await watch.until(lambda: "n-b" in watch.stdout, "the change")
