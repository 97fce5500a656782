"""Correct servers pass: kube-apiserver, and muxd in front of it."""

import contextlib

from tests.check.front import write_kubeconfig
from tests.check.runs import CONFIGMAP, TOLERANT, busy, named, run, together
from tests.harness.addon import GAUGES
from tests.harness.api import ApiError
from tests.harness.daemon import running
from tests.harness.wait import until
from tests.views.apps import APPS, working

CLUSTER_ROLE = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
SPECIMEN = {"apiVersion": "check.example/v1", "kind": "Specimen", "spec": {"size": 1}}
WITH_WRITES = {"order", "resume-position", "deletions", "resumed-deletions", "tables"}
WITH_WRITES |= {"merge-patch", "json-patch", "apply", "conflicts"}


def event_in(namespace):
    return {"apiVersion": "v1", "kind": "Event", "involvedObject": {"namespace": namespace}}


async def new_namespace(api):
    created = await api.create("namespaces", {"metadata": {"generateName": "check-"}})
    return created["metadata"]["name"]


def busy_in(api, namespace):
    return busy(
        lambda name, n: api.apply("configmaps", name, namespace, data={"n": n}),
        lambda name: api.request("DELETE", f"/api/v1/namespaces/{namespace}/configmaps/{name}"),
    )


def assert_none_failed(reports):
    assert {case: report.failures for case, report in reports.items() if report.failures} == {}


async def test_kube_apiserver_and_the_shim(cluster, addon_cluster, api, tmp_path):
    await api.install_crd("specimens.check.example", "Specimen")

    async def has_a_watch_cache():
        with contextlib.suppress(ApiError):
            return await api.list("specimens.check.example")

    await until(has_a_watch_cache, 60)
    empty, quiet, noisy, own = [await new_namespace(api) for _ in range(4)]
    for name in "ba":
        await api.apply("configmaps", name, quiet, data={})
    real = cluster.write_kubeconfig(tmp_path / "real")

    def check(resource, kubeconfig, namespace, manifest=None):
        return run(resource, kubeconfig, namespace=namespace, manifest=manifest, pace=TOLERANT)

    async with contextlib.AsyncExitStack() as stack:
        reading = await stack.enter_async_context(running(real))
        writing = await stack.enter_async_context(running(real, forward_writes=True))
        shim = write_kubeconfig(tmp_path / "shim", reading.daemon.http_address)
        forwarding = write_kubeconfig(tmp_path / "forwarding", writing.daemon.http_address)
        await stack.enter_async_context(busy_in(api, noisy))
        reports = await together(
            {
                "empty": check("cm", real, empty),
                "quiet": check("cm", real, quiet),
                "busy": check("cm", real, noisy),
                "written": check("cm", real, own, CONFIGMAP),
                "custom": check("specimens.check.example", real, own, SPECIMEN),
                "events": check("events", real, own, event_in(own)),
                "cluster-scoped": check("clusterroles", real, own, CLUSTER_ROLE),
                "unwatchable": check(GAUGES, addon_cluster.kubeconfig, ""),
                "shim": check("cm", shim, noisy, CONFIGMAP),
                "forwarding shim": check("cm", forwarding, own, CONFIGMAP),
            }
        )

    assert_none_failed(reports)
    for case in ("written", "custom", "events", "cluster-scoped", "forwarding shim"):
        assert named(reports[case], "passed") >= WITH_WRITES, (case, reports[case])
    assert "tables" in named(reports["quiet"], "passed")
    assert named(reports["empty"], "skipped") >= {"whole-lists", "order", "deletions"}
    assert "watch" in named(reports["unwatchable"], "skipped")
    assert not reports["shim"].wrote
    assert "takes no writes" in reports["shim"].notes[0]
    for resource in ("configmaps", "specimens.check.example", "events"):
        assert (await api.list(resource, own))["items"] == []


async def test_etcd_3_4(old_cluster, tmp_path):
    real = old_cluster.write_kubeconfig(tmp_path / "real")
    async with old_cluster.api() as api:
        namespace = await new_namespace(api)
    options = {"namespace": namespace, "pace": TOLERANT}

    reports = await together(
        {
            "empty": run("secrets", real, **options),
            "quiet": run("clusterroles", real, **options),
            "written": run("cm", real, manifest=CONFIGMAP, **options),
            "events": run("events", real, manifest=event_in(namespace), **options),
        }
    )

    assert_none_failed(reports)
    assert "watch-list" in named(reports["written"], "skipped")
    assert named(reports["written"], "passed") >= WITH_WRITES


async def test_a_view(sim, muxd, tmp_path):
    async def apply(name, n):
        sim.cluster.apply("configmaps", name, data={"outputs": f"{name}-a,{name}-{n}"})

    async def delete(name):
        sim.cluster.delete("configmaps", name)

    sim.cluster.apply("configmaps", "lasting")
    shim = write_kubeconfig(tmp_path / "shim", muxd.daemon.http_address)
    async with working(muxd):
        await muxd.subscribe(APPS.name).synced()
        async with busy(apply, delete):
            report = await run(APPS.name, shim, pace=TOLERANT)

    assert report.failures == []
    assert named(report, "passed") >= {"watch-list", "order", "resume-position", "deletions"}
