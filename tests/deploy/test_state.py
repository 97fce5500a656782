"""The chart's volumes for the state directory, and the DaemonSet that comes with one of them."""

import json
from urllib.error import HTTPError

import pytest
import yaml

from tests.deploy.manifests import (
    DEPLOY,
    EXAMPLE,
    Refused,
    apply,
    chart,
    get,
    of_kind,
    run_pod,
    workload,
)
from tests.harness.cluster import ControlPlane
from tests.harness.wait import until

EDGE = yaml.safe_load((DEPLOY / "edge-values.yaml").read_text())


def pod_of(objects):
    return workload(objects)["spec"]["template"]["spec"]


@pytest.mark.parametrize("values", [EXAMPLE, EXAMPLE | {"state": None, "perNode": None}])
def test_by_default_and_with_values_from_before_it_nothing_is_stored(values):
    objects = chart(values)
    assert workload(objects)["kind"] == "Deployment"
    assert not [word for word in ("state", "hostPort", "Local") if word in json.dumps(objects)]


@pytest.mark.parametrize(("volume", "kind"), [("emptyDir", "Deployment"), ("claim", "StatefulSet")])
@pytest.mark.parametrize("secrets", [False, True])
def test_each_replica_has_its_own_volume_and_stays_restricted(target, volume, kind, secrets):
    state = {"volume": volume, "size": "7Gi", "storageClassName": "fast", "secrets": secrets}
    objects = chart(EXAMPLE | {"state": state}, release="stateful")
    assert len(apply(target, objects, "--dry-run=server", "--warnings-as-errors")) == len(objects)
    assert workload(objects)["kind"] == kind
    spec, pod = workload(objects)["spec"], pod_of(objects)
    [muxd] = pod["containers"]
    assert {"name": "state", "mountPath": "/var/lib/muxd"} in muxd["volumeMounts"]
    assert "--state-dir=/var/lib/muxd/state" in muxd["args"]
    assert ("--state-secrets" in muxd["args"]) is secrets
    if volume == "claim":
        [claim] = spec["volumeClaimTemplates"]
        assert claim["spec"]["resources"]["requests"]["storage"] == "7Gi"
        assert claim["spec"]["storageClassName"] == "fast"
        assert spec["serviceName"] in [s["metadata"]["name"] for s in of_kind(objects, "Service")]
    else:
        assert {"name": "state", "emptyDir": {"sizeLimit": "7Gi"}} in pod["volumes"]


def test_a_name_too_long_for_a_stateful_sets_pods_is_refused():
    with pytest.raises(Refused, match="shorter release name"):
        chart(EXAMPLE | {"state": {"volume": "claim"}}, release="r" * 48)


def test_a_nodes_pods_reach_their_own_muxd(target):
    objects = chart(EDGE | {"perNode": {"grpcPort": 0, "httpsPort": 7443}}, release="edge")
    assert len(apply(target, objects, "--dry-run=server")) == len(objects)
    assert workload(objects)["kind"] == "DaemonSet"
    assert not of_kind(objects, "PodDisruptionBudget")
    assert of_kind(objects, "Service")[0]["spec"]["internalTrafficPolicy"] == "Local"
    ports = pod_of(objects)["containers"][0]["ports"]
    assert {p["name"]: p["hostPort"] for p in ports if "hostPort" in p} == {"https": 7443}


def test_only_the_releases_own_directory_is_handed_to_muxds_user():
    pod = pod_of(chart(EDGE | {"state": {"volume": "hostPath", "hostPath": "/data/"}}, "edge"))
    [volume] = [volume for volume in pod["volumes"] if "hostPath" in volume]
    assert volume["hostPath"] == {"type": "DirectoryOrCreate", "path": "/data/muxd.edge-muxd"}
    [chown], [muxd], user = pod["initContainers"], pod["containers"], pod["securityContext"]
    [mount] = chown["volumeMounts"]
    assert mount["name"] == volume["name"]
    assert mount in muxd["volumeMounts"]
    owner = f"{user['runAsUser']}:{user['runAsGroup']}"
    assert chown["command"] == ["chown", owner, mount["mountPath"]]


async def test_an_edge_node_restarts_and_serves_without_the_control_plane(tmp_path):
    with ControlPlane() as cluster:
        cluster.kubectl("create", "namespace", "muxd")
        cluster.kubectl("create", "clusterrole", "reader", "--verb=list", "--resource=services")
        cluster.kubectl("create", "clusterrolebinding", "r", "--clusterrole=reader", "--user=alice")
        cluster.kubectl("create", "service", "clusterip", "shop", "--tcp=80", "-n", "muxd")
        with run_pod(cluster, chart(EDGE), tmp_path) as pod:

            def services(user):
                path = "/api/v1/namespaces/muxd/services?resourceVersion=0"
                url = f"https://{pod.addresses['https']}{path}"
                items = json.loads(get(url, cluster.tokens[user], pod.ca_file))["items"]
                return [item["metadata"]["name"] for item in items]

            assert await until(lambda: services("alice")) == ["shop"]
            assert pod.server.terminate() == 0
            cluster.apiserver.stop()
            pod.server.start(timeout=40)
            assert services("alice") == ["shop"]
            with pytest.raises(HTTPError, match="503") as refusal:
                services("bob")
            refusal.value.close()
