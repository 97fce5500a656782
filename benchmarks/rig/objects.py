"""The objects that the cases store and change."""

from typing import Any

from benchmarks.rig.endpoint import Resource

Manifest = dict[str, Any]

PODS = Resource("pods", "/api/v1/pods")
WIDGETS = Resource("widgets.bench.example", "/apis/bench.example/v1/widgets")
CONFIG_MAPS = Resource("configmaps", "/api/v1/configmaps")
SECRETS = Resource("secrets", "/api/v1/secrets")

_TIME = "2025-01-01T00:00:00Z"
_IMAGE = "registry.example/shop/checkout:v2.41.3"
_TOKEN_MOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PROBE = {
    "httpGet": {"path": "/healthz", "port": "http", "scheme": "HTTP"},
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
}
_CONTAINER = {
    "name": "checkout",
    "image": _IMAGE,
    "args": ["--listen=:8080", "--config=/etc/checkout/config.yaml"],
    "ports": [{"name": "http", "containerPort": 8080, "protocol": "TCP"}],
    "env": [
        {"name": "LOG_LEVEL", "value": "info"},
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ],
    "resources": {"limits": {"memory": "512Mi"}, "requests": {"cpu": "100m", "memory": "256Mi"}},
    "volumeMounts": [{"name": "kube-api-access", "readOnly": True, "mountPath": _TOKEN_MOUNT}],
    "readinessProbe": _PROBE,
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    "imagePullPolicy": "IfNotPresent",
}
_TOKEN = {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}
_SPEC = {
    "volumes": [{"name": "kube-api-access", "projected": {"sources": [_TOKEN]}}],
    "containers": [_CONTAINER],
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
    "dnsPolicy": "ClusterFirst",
    "serviceAccountName": "checkout",
    "securityContext": {"runAsNonRoot": True},
    "schedulerName": "default-scheduler",
    "tolerations": [
        {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute"}
        for taint in ("not-ready", "unreachable")
    ],
}
_CONDITIONS = "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled"
_STATUS = {
    "phase": "Running",
    "conditions": [
        {"type": kind, "status": "True", "lastProbeTime": None, "lastTransitionTime": _TIME}
        for kind in _CONDITIONS.split()
    ],
    "hostIP": "192.0.2.10",
    "startTime": _TIME,
    "containerStatuses": [
        {
            "name": "checkout",
            "state": {"running": {"startedAt": _TIME}},
            "ready": True,
            "restartCount": 0,
            "image": _IMAGE,
            "imageID": f"registry.example/shop/checkout@sha256:{'5e' * 32}",
            "containerID": f"containerd://{'c7' * 32}",
            "started": True,
        }
    ],
    "qosClass": "Burstable",
}


def name_of(index: int) -> str:
    return f"checkout-7d9f8b6c5d-{index:06}"


def node_of(index: int) -> str:
    return f"node-{index:04}"


def pod(index: int, *, node: int = 0, generation: int = 0) -> Manifest:
    """About 3 KB. kube-apiserver drops the status, and adds about as much in managedFields."""
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": f"checkout-{index // 10:010x}",
        "uid": f"00000000-0000-4000-8000-{index // 10:012x}",
        "controller": True,
    }
    metadata = {
        "name": name_of(index),
        "labels": {
            "app.kubernetes.io/name": "checkout",
            "app.kubernetes.io/part-of": "shop",
            "pod-template-hash": f"{index // 10:010x}",
        },
        "annotations": changed(generation),
        "ownerReferences": [owner],
    }
    address = f"10.{index >> 16}.{index >> 8 & 255}.{index & 255}"
    return {
        "metadata": metadata,
        "spec": _SPEC | {"nodeName": node_of(node)},
        "status": _STATUS | {"podIP": address, "podIPs": [{"ip": address}]},
    }


def widget(index: int, *, shard: int | None = None) -> Manifest:
    """A custom resource that is about 1.5 KB once kube-apiserver has added its metadata."""
    values = {f"setting-{i:02}": f"{index:06}-{'v' * 25}" for i in range(14)}
    labels = {} if shard is None else {"shard": str(shard)}
    metadata = {"name": name_of(index), "labels": labels, "annotations": changed(0)}
    return {"metadata": metadata, "spec": {"values": values}}


def changed(generation: int) -> dict[str, str]:
    """The annotations that a write changes."""
    return {"bench.example/generation": str(generation)}
