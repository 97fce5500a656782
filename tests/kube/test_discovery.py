"""Resolving names, with kubectl as the oracle, and keeping going while groups are broken."""

import asyncio
import json

import pytest

from muxd.aio.tasks import Supervisor
from muxd.api.resource import Resource
from muxd.api.upstream import UpstreamError
from muxd.kube.client import Client
from muxd.kube.credentials import Credentials
from muxd.kube.discovery import Discovery
from muxd.kube.spelling import AmbiguousResource, ResolveError, UnknownResource
from muxd.sim import ResourceType, Simulator
from tests.harness.addon import GAUGES as UNWATCHABLE
from tests.harness.wait import until
from tests.simulation.clock import hasten

WIDGETS = ResourceType("widgets", "Widget", group="one.test", short_names=("wd",))
GAUGES = ResourceType("gauges", "Gauge", group="addon.test", aggregated=True)


class Meddler(Client):
    """A client that can be denied aggregated discovery, and have single paths go wrong."""

    def __init__(self, credentials, *, legacy=False):
        super().__init__(credentials, user_agent="test")
        self.legacy = legacy
        self.paths = []
        self.instead = {}

    async def get(self, path, params=None, *, accept="application/json", timeout=60.0):
        self.paths.append(path)
        accept = "application/json" if self.legacy else accept
        body = await super().get(path, params, accept=accept, timeout=timeout)
        return await self.instead[path](body) if path in self.instead else body


async def unavailable(body):
    raise UpstreamError.from_status(b"", status=503)


async def garbage(body):
    return b"<html>"


@pytest.fixture
async def skip(monkeypatch):
    return hasten(monkeypatch)


@pytest.fixture(params=[False, True], ids=["aggregated", "legacy"])
def legacy(request):
    return request.param


@pytest.fixture
async def sim():
    async with Simulator() as sim:
        yield sim


@pytest.fixture
async def client(sim, tmp_path):
    credentials = await Credentials.load(sim.write_kubeconfig(tmp_path / "config"), None)
    async with Meddler(credentials) as client:
        yield client


@pytest.fixture
def discovery(client, skip):
    return Discovery(client, Supervisor())


@pytest.fixture
async def real(cluster, legacy):
    async with Meddler(await Credentials.load(cluster.kubeconfig, None), legacy=legacy) as client:
        yield Discovery(client, Supervisor())


SPELLINGS = """
    pods pod Pod PODS po pods. pods.v1. Pod.v1. cm ConfigMap ns no endpoints ep
    events ev Event events.events.k8s.io events.v1.events.k8s.io ev.events.k8s.io events.events
    deployments deploy deployments.apps deployment.v1.apps Deployment.v1.apps Deployment.apps
    deploy.apps deploy.v1.apps deployments.app deploy.ap deployments.v1. DEPLOYMENTS.apps
    hpa hpa.v2.autoscaling horizontalpodautoscalers.v1.autoscaling sc.storage roles.rbac crd
    netpol.networking ingresses.networking.k8s pods.v1 pods.core pods.apps deployments.v2.apps
    deployments.v1.app deployments.apps.v1 deployments.k8s.io podz
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def kubectl_choices(cluster):
    """The resource that kubectl chooses for each spelling. None where it refuses."""
    choices = {}
    for spelling in SPELLINGS:
        try:
            # With a selector that cannot be served, its complaint quotes the resource it chose.
            cluster.kubectl("get", spelling, "--field-selector=nonsense=1")
        except RuntimeError as error:
            _, found, rest = str(error).partition('Unable to find "')
            assert found or "doesn't have a resource type" in str(error), error
            choices[spelling] = rest.partition('"')[0] or None
    return choices


async def test_spellings_mean_what_they_do_to_kubectl(real, kubectl_choices):
    ours = {}
    for spelling in kubectl_choices:
        try:
            found = await real.resolve(spelling)
            ours[spelling] = f"{found.group}/{found.version}, Resource={found.plural}"
        except UnknownResource:
            ours[spelling] = None
    assert ours == kubectl_choices


async def test_where_we_are_kinder_than_kubectl(real):
    assert (await real.resolve("PO")).name == "pods"
    assert (await real.resolve("deploy.APPS")).name == "deployments.apps"
    assert (await real.resolve("hpa.v1.autoscaling")).version == "v1"  # kubectl takes v2.


async def test_what_kube_apiserver_says_of_resources(real):
    assert await real.resolve("no") == Resource(
        group="", version="v1", plural="nodes", kind="Node", namespaced=False
    )
    assert (await real.resolve("cm")).namespaced
    with pytest.raises(ResolveError, match="cannot be listed"):
        await real.resolve("tokenreviews")
    with pytest.raises(UnknownResource):
        await real.resolve("scale")


async def test_an_add_on_without_the_watch_verb(addon_cluster, legacy):
    credentials = await Credentials.load(addon_cluster.kubeconfig, None)
    async with Meddler(credentials, legacy=legacy) as client:
        found = await Discovery(client, Supervisor()).resolve("gg")
    assert (found.name, found.watchable) == (UNWATCHABLE, False)


async def test_a_crd_is_found_as_soon_as_it_is_served(real, api, namespace):
    name = f"sprockets.{namespace}.test"
    with pytest.raises(UnknownResource) as error:
        await real.resolve(name)
    assert error.value.placeholder == Resource(group=f"{namespace}.test", plural="sprockets")

    await api.install_crd(name, "Sprocket", version="v1beta1")
    try:
        found = await real.resolve(name)
        assert (found.version, found.kind) == ("v1beta1", "Sprocket")
        assert await real.is_aggregated(found) is False
    finally:
        await api.request(
            "DELETE", f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"
        )

    async def gone():
        return await real.find(found.group, found.plural) is None

    await until(gone)


async def test_a_dead_aggregated_api_on_kube_apiserver(real, api, namespace):
    group = f"{namespace}.test"
    spec = {
        "group": group,
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 1,
        "insecureSkipTLSVerify": True,
        "service": {"namespace": namespace, "name": "absent"},
    }
    await api.apply("apiservices.apiregistration.k8s.io", f"v1.{group}", spec=spec)

    async def reported():
        with pytest.raises((UpstreamError, UnknownResource)) as error:
            await real.resolve(f"things.{group}")
        return error.type is UpstreamError

    try:
        await until(reported)
        assert await real.is_aggregated(Resource(group=group, version="v1", plural="things"))
        assert await real.find("apps", "deployments")
    finally:
        await api.request("DELETE", f"/apis/apiregistration.k8s.io/v1/apiservices/v1.{group}")


async def test_what_a_user_without_rights_learns(cluster, api, real, tmp_path):
    system = await api.get("namespaces", "kube-system")
    assert await real.cluster_id() == system["metadata"]["uid"]
    path = cluster.write_kubeconfig(tmp_path / "config", token=cluster.tokens["carol"])
    async with Meddler(await Credentials.load(path, None)) as client:
        carol = Discovery(client, Supervisor())
        assert await carol.cluster_id() == ""
        assert await carol.is_aggregated(Resource(group="a.test", version="v1", plural="b")) is None
        assert await carol.is_aggregated(await carol.resolve("deploy")) is False


async def test_priorities(sim, client, discovery, legacy):
    client.legacy = legacy
    for resource in (
        WIDGETS,
        ResourceType("widgets", "Widget", group="one.test.too"),
        ResourceType("pods", "PodMetrics", group="metrics.k8s.io"),
        ResourceType("deployments", "Deployment", group="one.test", short_names=("secret",)),
        ResourceType("relics", "Relic", group="one.test", versions=("v1alpha1",)),
    ):
        sim.cluster.install(resource)

    for spelling, path in {
        "pods": "/api/v1/pods",
        "secret": "/api/v1/secrets",
        "deployments": "/apis/apps/v1/deployments",
        "PodMetrics": "/apis/metrics.k8s.io/v1/pods",
        "wd": "/apis/one.test/v1/widgets",
        "widgets.one.test": "/apis/one.test/v1/widgets",
        "relics": "/apis/one.test/v1alpha1/relics",
    }.items():
        assert (await discovery.resolve(spelling)).path() == path
    for spelling in ("Widget", "widgets.one"):
        with pytest.raises(AmbiguousResource, match=r"widgets.one.test or widgets.one.test.too"):
            await discovery.resolve(spelling)


@pytest.mark.parametrize(
    ("spelling", "placeholder", "suggestion"),
    [
        ("confgmaps", None, "configmaps"),
        ("deployments.v2.apps", None, "deployments.apps"),
        ("evnts.events.k8s.io", None, "events"),
        ("widgets.v9.one.test", None, "widgets.one.test"),
        ("widgets.two.test", "widgets.two.test", "widgets.one.test"),
        ("cogs.v1beta2.two.test", "cogs.two.test", None),
        ("Cog.two.test", None, None),
        ("cogs.two", None, None),
    ],
)
async def test_unknown_names(sim, discovery, spelling, placeholder, suggestion):
    sim.cluster.install(WIDGETS)
    with pytest.raises(UnknownResource, match=repr(spelling)) as error:
        await discovery.resolve(spelling)
    assert (error.value.placeholder and error.value.placeholder.name) == placeholder
    assert (f"did you mean {suggestion}" in str(error.value)) == bool(suggestion)


@pytest.mark.parametrize(
    "spelling", ["", " pods", "pods\n", "pods/log", "../x", "a..b", "a?b", "p\u00f6ds", "a." * 9999]
)
async def test_malformed_names_cost_no_request(client, discovery, spelling):
    with pytest.raises(ResolveError, match="is not a resource") as error:
        await discovery.resolve(spelling)
    assert str(error.value).isprintable()
    assert len(str(error.value)) < 200
    assert client.paths == []


async def test_misses_share_paced_readings(client, discovery):
    began = asyncio.get_running_loop().time()
    for _ in range(2):
        found = await asyncio.gather(*(discovery.find("one.test", f"n{i}") for i in range(50)))
        assert found == [None] * 50
    assert client.paths.count("/apis") == 2
    assert asyncio.get_running_loop().time() - began >= 0.99


async def test_a_miss_does_not_trust_a_reading_already_under_way(sim, client, discovery):
    read, delivered = asyncio.Event(), asyncio.Event()

    async def in_transit(body):
        read.set()
        await delivered.wait()
        return body

    client.instead["/apis"] = in_transit
    early = asyncio.create_task(discovery.resolve("pods"))
    await read.wait()
    sim.cluster.install(WIDGETS)
    late = asyncio.create_task(discovery.resolve("widgets"))
    early.cancel()  # The reading belongs to no one caller.
    delivered.set()
    assert (await late).group == "one.test"


async def test_hits_outlast_an_outage_and_are_refreshed_after_it(sim, discovery, skip):
    sim.cluster.install(WIDGETS)
    widgets = await discovery.resolve("wd")
    skip(301)
    sim.faults.offline()
    for question in (
        discovery.resolve("cogs"),
        discovery.find("", "pods"),
        discovery.cluster_id(),
        discovery.is_aggregated(widgets),
    ):
        with pytest.raises(UpstreamError, match="cannot reach"):
            await question
        assert await discovery.resolve("wd") == widgets

    sim.cluster.uninstall("widgets")
    sim.cluster.install(ResourceType("widgets", "Widget", group="one.test", versions=("v2",)))
    sim.faults.online()
    skip(301)

    async def refreshed():
        return (await discovery.resolve("widgets")).version == "v2"

    await until(refreshed)


async def test_find_is_exact(sim, discovery):
    sim.cluster.install(ResourceType("cogs", "Cog", group="one.test", versions=("v2", "v1")))
    assert (await discovery.find("one.test", "cogs")).version == "v2"
    assert (await discovery.find("one.test", "cogs", "v1")).version == "v1"
    for inexact in (("one.test", "cogs", "v3"), ("one", "cogs"), ("one.test", "cog"), ("", "cogs")):
        assert await discovery.find(*inexact) is None


async def stale(body):
    document = json.loads(body)
    for group in document["items"]:
        if group["metadata"]["name"] == GAUGES.group:
            group["versions"][0]["freshness"] = "Stale"
    return json.dumps(document).encode()


@pytest.mark.parametrize("fault", [stale, unavailable, garbage])
async def test_a_broken_group_harms_only_itself(sim, client, discovery, fault):
    sim.cluster.install(GAUGES)
    sim.cluster.install(WIDGETS)
    client.legacy = fault is not stale
    broken = {"/apis/addon.test/v1" if client.legacy else "/apis": fault}

    client.instead = broken
    assert (await discovery.resolve("widgets")).group == "one.test"
    for name in ("gauges.addon.test", "others.v1.addon.test"):
        with pytest.raises(UpstreamError, match=r"addon\.test/v1 is unavailable"):
            await discovery.resolve(name)
    with pytest.raises(UnknownResource, match=r"could not search addon\.test/v1"):
        await discovery.resolve("typo")

    client.instead = {}
    gauges = await discovery.resolve("gauges")
    assert await discovery.is_aggregated(gauges)

    client.instead = broken
    with pytest.raises(UpstreamError):
        await discovery.find("addon.test", "gauges")
    assert await discovery.resolve("gauges") == gauges


async def test_a_hanging_group_delays_only_itself(sim, client, discovery):
    sim.cluster.install(GAUGES)
    sim.cluster.install(WIDGETS)
    answered = asyncio.Event()

    async def hang(body):
        await answered.wait()
        return body

    client.legacy = True
    client.instead["/apis/addon.test/v1"] = hang
    patient = asyncio.create_task(discovery.resolve("gauges.addon.test"))
    async with asyncio.timeout(10):
        assert (await discovery.resolve("widgets")).group == "one.test"
        assert await discovery.find("one.test", "cogs") is None
    assert not patient.done()
    answered.set()
    assert (await patient).kind == "Gauge"


@pytest.mark.parametrize("path", ["/api", "/apis", "/api/v1"])
async def test_no_name_is_judged_without_the_core_group(sim, client, discovery, path):
    sim.cluster.install(ResourceType("pods", "PodMetrics", group="metrics.k8s.io"))
    client.legacy = True
    client.instead[path] = garbage
    with pytest.raises(UpstreamError, match="unexpected answer"):
        await discovery.resolve("pods")
