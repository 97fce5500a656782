"""What the simulator can be that the test control plane cannot easily be made to be."""

import asyncio
import random

import aiohttp
import pytest

from muxd.sim import Cluster, ResourceType, Simulator
from tests.harness import tools
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.wait import until

API_SERVICES = "apiservices.apiregistration.k8s.io"


def widgets(**traits) -> ResourceType:
    return ResourceType("widgets", "Widget", group="example.com", **traits)


def test_any_past_state_can_be_read_and_counted():
    rng, cluster = random.Random(1), Cluster()
    table, state, states = cluster.table("pods"), {}, {}
    for _ in range(200):
        namespace, name = rng.choice(["a", "a-b"]), rng.choice("wxyz")
        key = f"{namespace}/{name}"
        if key in state and rng.random() < 0.4:
            cluster.delete("pods", name, namespace)
            del state[key]
        else:
            state[key] = cluster.apply("pods", name, namespace)
        states[cluster.revision] = sorted(state.items())
    cluster.compact()

    assert [change.revision for change in cluster.history("pods")] == list(states)
    for revision, expected in states.items():
        assert [(k, s.revision) for k, s in cluster.state("pods", revision).items()] == expected
        assert table.count(revision, "a", after="a/w") == sum(k > "a/w" for k, _ in expected)
    cluster.compact(forget=True)
    assert cluster.history("pods") == []


def test_a_uid_lasts_as_long_as_its_object():
    cluster = Cluster()
    cluster.apply("secrets", "s", type="Opaque", metadata={"annotations": {"k": "v"}})
    assert cluster.get("secrets", "s")["metadata"]["annotations"] == {"k": "v"}
    cluster.apply("secrets", "s")
    assert "type" not in cluster.get("secrets", "s")
    cluster.delete("secrets", "s")
    assert cluster.get("secrets", "s") is None
    cluster.apply("secrets", "s")
    created, replaced, deleted, again = (c.object.uid for c in cluster.history("secrets"))
    assert created == replaced == deleted != again


def test_a_write_that_fails_takes_no_revision():
    cluster = Cluster()
    revision = cluster.apply("events", "a")
    with pytest.raises(KeyError, match="default/b"):
        cluster.expire("events", ["default/a", "default/b"])
    with pytest.raises(TypeError):
        cluster.apply("events", "b", unencodable=object())
    assert (cluster.revision, list(cluster.state("events"))) == (revision, ["default/a"])


async def test_events_expire_at_one_revision_in_both_apis(sim, client):
    sim.cluster.apply("events", "a")
    start = sim.cluster.apply("events.events.k8s.io", "b")
    assert sim.cluster.expire("events", ["default/a", "default/b"]) == start + 1
    for resource, version in [("events", "v1"), ("events.events.k8s.io", "events.k8s.io/v1")]:
        watch = client.watch(resource, resourceVersion=start)
        events = [await anext(watch), await anext(watch)]
        seen = [(e["type"], e["object"]["apiVersion"], revision_of(e["object"])) for e in events]
        assert seen == [("DELETED", version, start + 1)] * 2


@pytest.mark.parametrize("traits", [{"domain": "second"}, {"aggregated": True}])
async def test_another_domain_counts_by_itself(sim, client, traits):
    sim.cluster.install(widgets(**traits))
    main, other = sim.cluster.revision, sim.cluster.revision_of("widgets")
    assert sim.cluster.apply("widgets", "w") == await client.revision("widgets") == other + 1
    assert await client.revision("configmaps") == main != other
    spec = (await client.get(API_SERVICES, "v1.example.com"))["spec"]
    assert ("service" in spec) == ("aggregated" in traits)


async def test_versions_share_their_objects(sim, client):
    sim.cluster.install(widgets(versions=("v2", "v1"), custom=True))
    sim.cluster.apply("widgets", "w")
    assert (await client.request("GET", "/apis/example.com"))["preferredVersion"]["version"] == "v2"
    for version in ("v1", "v2"):
        [item] = (await client.request("GET", f"/apis/example.com/{version}/widgets"))["items"]
        assert item["apiVersion"] == f"example.com/{version}"


async def test_opaque_versions_are_not_numbers_but_resume_a_watch(sim, client):
    sim.cluster.install(widgets(resource_versions="opaque"))
    sim.cluster.apply("widgets", "before")
    version = (await client.list("widgets"))["metadata"]["resourceVersion"]
    sim.cluster.apply("widgets", "after")
    event = await anext(client.watch("widgets", resourceVersion=version))
    assert not version.isdigit()
    assert event["object"]["metadata"]["name"] == "after"


async def test_a_watchable_resource_may_have_no_versions(sim, client):
    sim.cluster.install(widgets(resource_versions="none"))
    sim.cluster.apply("widgets", "w")
    assert (await client.list("widgets"))["metadata"] == {}
    assert "resourceVersion" not in (await anext(client.watch("widgets")))["object"]["metadata"]


async def test_uninstalling_deletes_then_closes_then_answers_404(sim, client):
    sim.cluster.install(widgets(custom=True))
    sim.cluster.apply("widgets", "w")
    watch = client.watch("widgets")
    await anext(watch)
    sim.cluster.uninstall("widgets")
    assert [event["type"] async for event in watch] == ["DELETED"]
    for path in ("/apis/example.com/v1/widgets", "/apis/example.com/v1"):
        with pytest.raises(ApiError, match="404"):
            await client.request("GET", path)
    assert sim.cluster.get(API_SERVICES, "v1.example.com") is None


async def test_a_read_from_the_future_is_answered_when_its_revision_comes(sim, client):
    wanted = sim.cluster.revision + 1
    listing = asyncio.create_task(client.list("pods", resourceVersion=wanted))
    await until(lambda: any(request.verb == "list" for request in sim.requests))
    sim.cluster.apply("secrets", "s")
    assert revision_of(await listing) == wanted


async def test_tokens_can_be_rotated():
    async with Simulator(tokens=["old"]) as sim, Api(sim.url, token="old") as client:
        assert (await client.list("pods"))["kind"] == "PodList"
        sim.tokens = {"new"}
        with pytest.raises(ApiError, match="401"):
            await client.list("pods")


async def test_requests_are_recorded(sim, http):
    await http.get("/apis/apps/v1/namespaces/a/deployments?watch=", headers={"Accept": "*/*"})
    await http.get("/api/v1/namespaces/default")
    await http.get("/apis")
    assert [(r.verb, r.resource, r.namespace, r.name) for r in sim.requests] == [
        ("watch", "deployments.apps", "a", ""),
        ("get", "namespaces", "", "default"),
        ("get", "", "", ""),
    ]
    assert (sim.requests[0].query, sim.requests[0].accept) == ({"watch": ""}, "*/*")


async def test_leaving_ends_open_watches_and_their_tasks():
    before = asyncio.all_tasks()
    async with aiohttp.ClientSession() as session:
        async with Simulator() as sim:
            response = await session.get(f"{sim.url}/api/v1/pods?watch=1&timeoutSeconds=600")
        assert sim.open_watches() == 0
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    await until(lambda: asyncio.all_tasks() == before)


@pytest.mark.parametrize("aggregated_discovery", [True, False])
async def test_kubectl_gets_and_watches(sim, tmp_path, aggregated_discovery):
    sim.aggregated_discovery = aggregated_discovery
    sim.cluster.apply("deployments", "first")
    kubectl = await asyncio.create_subprocess_exec(
        tools.find("kubectl"),
        f"--kubeconfig={sim.write_kubeconfig(tmp_path / 'kubeconfig')}",
        f"--cache-dir={tmp_path}",
        *["get", "deploy", "--watch", "--no-headers"],
        stdout=asyncio.subprocess.PIPE,
    )
    await until(lambda: sim.open_watches("deployments"))
    sim.cluster.apply("deployments", "second")
    sim.faults.close("deployments")
    output, _ = await kubectl.communicate()

    assert [line.split()[0] for line in output.splitlines()] == [b"first", b"second"]
    assert kubectl.returncode == 0
    assert any(r.path == "/apis/apps/v1" for r in sim.requests) != aggregated_discovery
