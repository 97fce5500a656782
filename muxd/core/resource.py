"""A Kubernetes resource, as discovery describes it."""

import re
from dataclasses import dataclass

NAMESPACE_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    group: str
    plural: str
    version: str = ""  # Empty while the resource is not installed.
    kind: str = ""
    namespaced: bool = True
    watchable: bool = True
    derived: bool = False  # A view. Only muxd knows of it.

    @property
    def name(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def storage(self) -> str:
        """Equal for resources that are different faces of the same stored objects."""
        return "events" if self.name == "events.events.k8s.io" else self.name

    def path(self, namespace: str = "") -> str:
        root = "/apis" if self.group else "/api"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}"
