"""What kinds of object a simulated cluster can hold."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal

_OPAQUE_PREFIX = "opaque-"


@dataclass(frozen=True, slots=True)
class ResourceType:
    """A resource as discovery describes it, and how its storage behaves."""

    plural: str
    kind: str
    _: KW_ONLY
    group: str = ""
    versions: tuple[str, ...] = ("v1",)  # the preferred one first
    namespaced: bool = True
    short_names: tuple[str, ...] = ()
    custom: bool = False  # the items of its lists carry apiVersion and kind
    aggregated: bool = False  # served by another API server, which counts its own revisions
    domain: str | None = None  # names another etcd, as with --etcd-servers-overrides
    resource_versions: Literal["ordered", "opaque", "none"] = "ordered"
    watchable: bool = True
    watch_cache: bool = True  # without one there are no bookmarks, and every list obeys `limit`
    stored_as: str | None = None  # another resource, whose objects this one serves

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def singular(self) -> str:
        return self.kind.lower()

    @property
    def verbs(self) -> list[str]:
        if not self.watchable:
            return ["get", "list"]
        return ["create", "delete", "get", "list", "patch", "update", "watch"]

    def format_revision(self, revision: int) -> str:
        """The resourceVersion that clients see. Opaque ones sort neither as numbers nor as text."""
        if self.resource_versions == "opaque":
            return _OPAQUE_PREFIX + f"{revision:x}"[::-1]
        return str(revision) if self.resource_versions == "ordered" else ""

    def parse_revision(self, text: str) -> int:
        """The inverse of `format_revision`, with 0 for unset. Raises ValueError."""
        if self.resource_versions == "opaque" and text.startswith(_OPAQUE_PREFIX):
            return int(text.removeprefix(_OPAQUE_PREFIX)[::-1], 16)
        if text in ("", "0") or self.resource_versions == "none":
            return 0
        if self.resource_versions == "opaque" or not (text.isascii() and text.isdigit()):
            raise ValueError(text)
        return int(text)


def group_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


API_SERVICES = ResourceType(
    "apiservices", "APIService", group="apiregistration.k8s.io", namespaced=False
)

BUILT_IN = (
    API_SERVICES,  # first, because installing any resource registers its group here
    ResourceType("namespaces", "Namespace", namespaced=False, short_names=("ns",)),
    ResourceType("configmaps", "ConfigMap", short_names=("cm",)),
    ResourceType("secrets", "Secret"),
    ResourceType("pods", "Pod", short_names=("po",)),
    ResourceType("nodes", "Node", namespaced=False, short_names=("no",)),
    ResourceType("services", "Service", short_names=("svc",)),
    ResourceType("deployments", "Deployment", group="apps", short_names=("deploy",)),
    ResourceType("events", "Event", short_names=("ev",), watch_cache=False),
    ResourceType(
        "events",
        "Event",
        group="events.k8s.io",
        short_names=("ev",),
        watch_cache=False,
        stored_as="events",
    ),
    ResourceType(
        "componentstatuses",
        "ComponentStatus",
        namespaced=False,
        short_names=("cs",),
        resource_versions="none",
        watchable=False,
    ),
)
