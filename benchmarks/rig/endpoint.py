"""Where a resource can be watched."""

from dataclasses import dataclass
from pathlib import Path

from tests.harness.process import Process


@dataclass(frozen=True)
class Resource:
    name: str
    path: str  # Of its collection in all namespaces.

    @property
    def default_path(self) -> str:
        """Of its collection in the namespace `default`."""
        root, _, plural = self.path.rpartition("/")
        return f"{root}/namespaces/default/{plural}"


@dataclass(frozen=True)
class Endpoint:
    server: Process
    address: str
    grpc: bool = False
    ca_file: Path | None = None  # Set if it speaks TLS.
    token: str = ""

    @property
    def url(self) -> str:
        return f"{'https' if self.ca_file else 'http'}://{self.address}"
