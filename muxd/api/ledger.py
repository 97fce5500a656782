"""etcd's record of which key took each revision, and how kube-apiserver names its keys."""

import hashlib
from collections.abc import AsyncGenerator
from typing import NamedTuple, Protocol

from muxd.api.resource import BUILT_IN_GROUPS, Resource

_RENAMED = {
    "endpoints": "services/endpoints",
    "ingresses.networking.k8s.io": "ingress",
    "nodes": "minions",
    "replicationcontrollers": "controllers",
    "services": "services/specs",
}
# Served by parts of kube-apiserver that name their keys as for custom resources.
_NAMED_BY_GROUP = ("apiextensions.k8s.io", "apiregistration.k8s.io")
# Besides the renamed ones: directories that are some built-in resource's, or no resource's.
_KNOWN = frozenset(
    [
        *_RENAMED.values(),
        *("masterleases", "peerserverleases", "ranges/serviceips", "ranges/servicenodeports"),
        *("configmaps", "events", "limitranges", "namespaces", "persistentvolumeclaims"),
        *("persistentvolumes", "pods", "podtemplates", "resourcequotas", "secrets"),
        *("serviceaccounts", "controllerrevisions", "daemonsets", "deployments", "replicasets"),
        *("statefulsets", "cronjobs", "jobs", "horizontalpodautoscalers", "poddisruptionbudgets"),
        *("leases", "leasecandidates", "endpointslices", "ingressclasses", "ipaddresses"),
        *("networkpolicies", "servicecidrs", "clusterrolebindings", "clusterroles", "rolebindings"),
        *("roles", "certificatesigningrequests", "csidrivers", "csinodes", "csistoragecapacities"),
        *("storageclasses", "volumeattachments", "volumeattributesclasses", "flowschemas"),
        *("prioritylevelconfigurations", "priorityclasses", "runtimeclasses", "deviceclasses"),
        *("resourceclaims", "resourceclaimtemplates", "resourceslices"),
        *("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
        *("validatingadmissionpolicies", "validatingadmissionpolicybindings"),
    ]
)
_NESTED = ("services", "ranges")


class Entry(NamedTuple):
    """One key that changed."""

    revision: int
    directory: str
    namespace: str
    name: bytes  # A keyed hash.


class Entries(NamedTuple):
    """Every change under the prefix with `after` < revision <= `through`, in order."""

    after: int
    through: int
    entries: list[Entry]


class Witness(NamedTuple):
    """An object as the API server showed it, as of the revision `at`."""

    directory: str
    key: str
    uid: str
    revision: int
    at: int


class LedgerClient(Protocol):
    """etcd, or a relay in front of it. Every failure is an UpstreamError."""

    def watch(self, after: int, secret: bytes) -> AsyncGenerator[Entries]:
        """Each batch begins where the last one ended, and the first comes at once.

        If `after` is compacted, the first begins at the oldest revision that is left.
        """

    async def revision(self) -> int:
        """etcd's current revision, by a linearizable read. Open watches soon reach it."""

    async def holds(self, witness: Witness) -> bool:
        """Whether etcd has that very object under that key."""


def directory_of(resource: Resource) -> str:
    """Where a resource should be stored. It is a guess until etcd has confirmed it."""
    if resource.group in BUILT_IN_GROUPS and resource.group not in _NAMED_BY_GROUP:
        return _RENAMED.get(resource.name, resource.plural)
    return f"{resource.group}/{resource.plural}"


def is_known(directory: str) -> bool:
    """Whether only the resource that `directory_of` gives it for can be stored there."""
    return directory in _KNOWN or "." in directory


def entry_of(revision: int, key: str, secret: bytes) -> Entry:
    """Of a key without its prefix: DIRECTORY/[NAMESPACE/]NAME."""
    parts = key.split("/")
    depth = 2 if "." in parts[0] or parts[0] in _NESTED else 1
    directory, rest = "/".join(parts[:depth]), parts[depth:]
    namespace = rest.pop(0) if len(rest) > 1 else ""
    return Entry(revision, directory, namespace, hash_name("/".join(rest), secret))


def hash_name(name: str, secret: bytes) -> bytes:
    return hashlib.blake2b(name.encode(errors="replace"), key=secret, digest_size=8).digest()
