"""Clients can find resources while the API server is away."""

import pytest

from muxd.api.facts import Facts
from muxd.shim import copies
from muxd.sim import ResourceType, simulator, status
from muxd.sources import session
from tests.harness.daemon import running
from tests.harness.wait import until

AGGREGATED = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
WIDGETS, GROUP = ResourceType("widgets", "Widget", group="example.com"), "/apis/example.com/v1"


@pytest.fixture
def facts(monkeypatch):
    """Every daemon of the test has these, as if from a store."""
    monkeypatch.setattr(copies, "_TICK_SECONDS", 0.02)
    monkeypatch.setattr(session, "Facts", lambda facts=Facts(): facts)  # noqa: B008
    return session.Facts()


def shows(facts, text: bytes, *keys: str) -> bool:
    return all(text in facts.of("discovery").get(key, b"") for key in keys)


async def test_a_resource_used_only_over_grpc_is_found_after_a_cold_start(
    sim, start, connect, facts, tmp_path
):
    async with running(sim.write_kubeconfig(tmp_path / "first")) as muxd:
        await muxd.client.list("configmaps")
        await until(lambda: shows(facts, b"v1", "/api", "/apis", "/api/v1", "/version"))
        sim.cluster.install(WIDGETS)
        await muxd.client.list("widgets")
        await until(lambda: shows(facts, b"widgets", "/apis?aggregated", GROUP))
    sim.faults.offline()
    shim = await connect(await start())

    for path, headers, text in [
        ("/apis", AGGREGATED, "widgets"),
        ("/api", AGGREGATED, "configmaps"),
        ("/apis", {}, "example.com"),
        (GROUP, {}, "widgets"),
        ("/version", {}, "gitVersion"),
    ]:
        answer = await shim.get(path, headers=headers)
        assert (text in await answer.text(), "Warning" in answer.headers) == (True, True), path
        assert ("APIGroupDiscoveryList" in answer.headers["Content-Type"]) == bool(headers)


async def test_old_copies_are_replaced_once_upstream_is_ready(sim, start, facts, monkeypatch):
    def discover(types, request, **options):
        if request.path == "/readyz" and starting:
            raise status.StatusError(500, "not ready")
        return real(types, request, **options)

    starting, real = True, simulator.discover
    monkeypatch.setattr(simulator, "discover", discover)
    for key in "/api/v1", GROUP:
        facts.put("discovery", key, b'application/json\n{"old":true}')
    sim.faults.offline()
    await start()
    sim.faults.online()
    await until(lambda: sum(request.path == "/readyz" for request in sim.requests) > 2)
    assert shows(facts, b'"old"', "/api/v1", GROUP)
    starting = False
    await until(lambda: shows(facts, b"pods", "/api/v1") and GROUP not in facts.of("discovery"))


async def test_copies_are_made_anew_of_another_cluster(start, facts):
    await (await start()).client.list("configmaps")
    await until(lambda: shows(facts, b"v1", "/version"))
    facts.clear()
    await until(lambda: shows(facts, b"configmaps", "/api?aggregated", "/api/v1"))
