"""`muxd doctor`, on real control planes and on the simulator."""

import asyncio
import contextlib
import itertools
import json

import pytest

from muxd.doctor import Finding
from muxd.doctor.proofs import expect_hold
from muxd.sim import ResourceType
from tests.harness.wait import until


@pytest.fixture
def doctor(muxd):
    """Returns the exit code, the report, and its sources by name."""

    async def run(kubeconfig, *arguments):
        command = await muxd("doctor", "--kubeconfig", kubeconfig, "-o", "json", *arguments)
        code, out, err = await command.finish()
        assert err.count("\n") == code, err
        report = json.loads(out)
        return code, report, {source["source"]: source for source in report["sources"]}

    return run


@contextlib.asynccontextmanager
async def writing(write):
    """Keep the cluster's revision moving."""

    async def loop():
        for number in itertools.count():
            await write(str(number))
            await asyncio.sleep(0.1)

    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(loop())
        yield
        task.cancel()


async def test_a_real_cluster(doctor, cluster, api, namespace):
    for name in "abc":
        await api.apply("configmaps", name, namespace, data={"x": "x" * 10_000})
    async with writing(lambda n: api.apply("serviceaccounts", "busy", namespace, {"n": n})):
        code, report, found = await doctor(
            cluster.kubeconfig, "-n", namespace, "--auth", "kubernetes"
        )
    assert (code, report["problems"]) == (0, [])
    assert [(s["domain"], s["bookmark"], s["proof"]) for s in found.values()] == [
        (1, "works", "list"),
        (1, "works", "list"),
        (1, "unused", "list"),
    ]
    configmaps = found[f"configmaps in {namespace}"]
    assert configmaps["objects"] == 3
    assert 30_000 < configmaps["objectBytes"] < configmaps["memoryBytes"] < 36_000
    assert [p["allowed"] for p in report["permissions"]] == [True] * 3


async def test_events_in_an_etcd_of_their_own(doctor, split_cluster):
    async with (
        split_cluster.api() as api,
        writing(lambda n: api.apply("serviceaccounts", "doctor", labels={"n": n})),
    ):
        code, _, found = await doctor(split_cluster.kubeconfig)
    domains = {name: source["domain"] for name, source in found.items()}
    assert (code, domains) == (0, {"configmaps": 1, "secrets": 1, "events": 2})


async def test_a_restricted_user(doctor, cluster, api, namespace, tmp_path):
    rules = [
        {"apiGroups": [""], "resources": ["events"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]},
    ]
    await api.apply("serviceaccounts", "muxd", namespace)
    await api.apply("roles", "muxd", namespace, rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": "muxd", "namespace": namespace}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "muxd"}
    await api.apply("rolebindings", "muxd", namespace, subjects=subjects, roleRef=role)
    token = cluster.kubectl("create", "token", "muxd", "-n", namespace).strip()
    kubeconfig = cluster.write_kubeconfig(tmp_path / "restricted", token=token)

    async def bound():
        asked = {"namespace": namespace, "verb": "list", "resource": "events"}
        spec = {"user": f"system:serviceaccount:{namespace}:muxd", "resourceAttributes": asked}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return (await api.request("POST", path, json={"spec": spec}))["status"]["allowed"]

    await until(bound)
    code, report, found = await doctor(kubeconfig, "-n", namespace, "--auth", "kubernetes")
    access = [(source["canList"], source["canWatch"]) for source in found.values()]
    assert (code, access) == (1, [(True, False), (False, None), (True, True)])
    assert [p["allowed"] for p in report["permissions"]] == [False] * 3
    expected = "cannot watch", "cannot list", "tokenreviews", "subjectaccessreviews"
    for text, problem in zip(expected, report["problems"], strict=True):
        assert text in problem


async def test_a_configuration_without_bookmarks(doctor, sim, kubeconfig, tmp_path):
    sim.cluster.install(ResourceType("gauges", "Gauge", group="a.test", watchable=False))
    sim.cluster.install(ResourceType("notes", "Note", group="a.test", resource_versions="none"))
    sim.faults.bookmarks(enabled=False)
    for number in range(250):
        sim.cluster.apply("configmaps", f"c{number}")
    (file := tmp_path / "muxd.yaml").write_text(
        "{proofs: stream, maxStoreBytes: 1Ki, sources: [cm, configmaps, gauges, notes]}"
    )

    async def write(name):
        sim.cluster.apply("secrets", name)

    async with writing(write):
        code, report, found = await doctor(kubeconfig, "--config", file)
    assert (code, report["problems"]) == (1, ["the objects are estimated to exceed maxStoreBytes"])
    configmaps, gauges, notes = found.values()
    assert (configmaps["objects"], configmaps["sampled"]) == (250, 100)
    assert (configmaps["bookmark"], configmaps["proof"]) == ("absent", None)
    assert "cannot order it" in configmaps["notes"][-1]
    assert gauges["polled"] == "it has no watch verb"
    assert notes["polled"] == "it has no ordered resourceVersions"


async def test_an_idle_cluster_and_an_unknown_resource(muxd, sim, kubeconfig):
    revision = sim.cluster.revision
    code, out, err = await (await muxd("doctor", "cm,nothing", "--kubeconfig", kubeconfig)).finish()
    assert (code, err.count("\n"), err[:15]) == (1, 1, "muxd: nothing: ")
    for text in "undecided", "configmaps: the cluster was idle", "as an estimate", "Problem: noth":
        assert text in out
    assert sim.cluster.revision == revision


async def test_errors_are_one_line(muxd, sim, kubeconfig, tmp_path):
    sim.faults.offline(refuse=False)
    for arguments, code, message in (
        (["--kubeconfig", kubeconfig], 1, "cannot reach"),
        (["--kubeconfig", tmp_path / "absent"], 2, "absent"),
        (["--kubeconfig", kubeconfig, "cm,"], 2, "RESOURCE"),
    ):
        assert message in await (await muxd("doctor", *arguments)).failure(code)


@pytest.mark.parametrize(
    ("objects", "bookmark", "expected"),
    [(10, 1.0, ("list", 0.15)), (20_000, 1.0, ("bookmark", 2.0)), (20_000, None, ("list", 5.25))],
)
def test_the_hold_follows_the_pace(objects, bookmark, expected):
    finding = Finding(source="pods", objects=objects, list_seconds=0.05, bookmark_seconds=bookmark)
    expect_hold(finding, lists=True)
    assert (finding.proof, finding.hold_seconds) == expected
