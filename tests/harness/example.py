"""An aggregated API server in a process of its own: the example, unless another is named."""

import ssl
import urllib.request
from pathlib import Path

from tests.harness import go
from tests.harness.cluster import ControlPlane
from tests.harness.pki import Authority
from tests.harness.process import Server, free_ports

MANIFESTS = Path(__file__).parents[2] / "examples/apiserver/manifests"


def install_crds(cluster: ControlPlane) -> None:
    cluster.kubectl("apply", "-f", MANIFESTS / "crds.yaml")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cluster.kubectl("get", "releases,monitors")  # Sits out the 429s of a new resource.


def register(cluster: ControlPlane, port: int, group: str = "apps.example") -> None:
    """Have the aggregator pass a group on to a port of loopback."""
    text = (MANIFESTS / "apiservice.yaml").read_text()
    text = text.replace("8443", str(port)).replace("apps.example", group)
    cluster.kubectl("apply", "-f", "-", stdin=text)
    cluster.kubectl("wait", "--for=condition=Available", f"apiservice/v1.{group}", "--timeout=90s")


class AggregatedServer(Server):
    """Counts as started once it is alive, since it is not ready without muxd."""

    def __init__(
        self,
        cluster: ControlPlane,
        *flags: str,
        name: str,
        package: str = "examples/apiserver",
        deps: str | None = None,
    ) -> None:
        [self.port] = free_ports(1)
        self.url = f"https://127.0.0.1:{self.port}"
        authority = Authority(cluster.directory, f"{name}-ca")
        serving, self.ca_file = authority.issue(name), authority.cert_file
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.ca_file))
        self._direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)
        super().__init__(
            [
                go.build(package, deps),
                f"--kubeconfig={cluster.kubeconfig}",
                "--bind-address=127.0.0.1",
                f"--secure-port={self.port}",
                f"--tls-cert-file={serving.cert_file}",
                f"--tls-private-key-file={serving.key_file}",
                *flags,
            ],
            log_file=cluster.directory / f"{name}.log",
            probe=lambda: self._ask("/livez"),
            name=name,
        )

    def is_ready(self) -> bool:
        try:
            self._ask("/readyz")
        except OSError:
            return False
        return True

    def _ask(self, path: str) -> None:
        self._direct.open(self.url + path, timeout=10).close()
