"""An add-on API server like metrics-server: its resource has no resourceVersions and no watch.

It stands in for `componentstatuses`, which no test may ask a real API server for: kube-apiserver
then probes the scheduler's and controller manager's default ports, which belong to no test.
"""

import contextlib
import json
import ssl
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests.harness.api import Object
from tests.harness.cluster import ControlPlane
from tests.harness.pki import Authority

GROUP = "addon.example"
GAUGES = f"gauges.{GROUP}"
PATH = f"/apis/{GROUP}/v1/gauges"
NAMES = ("heat", "load", "noise")

_TYPE = {"apiVersion": f"{GROUP}/v1", "kind": "Gauge"}
_ITEMS = {name: _TYPE | {"metadata": {"name": name}} for name in NAMES}
_DOCUMENTS: dict[str, Object] = {
    f"/apis/{GROUP}/v1": {
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": f"{GROUP}/v1",
        "resources": [
            {
                "name": "gauges",
                "singularName": "gauge",
                "shortNames": ["gg"],
                "kind": "Gauge",
                "namespaced": False,
                "verbs": ["get", "list"],
            }
        ],
    },
    PATH: _TYPE | {"kind": "GaugeList", "metadata": {}, "items": list(_ITEMS.values())},
    **{f"{PATH}/{name}": item for name, item in _ITEMS.items()},
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path not in _DOCUMENTS:
            self._refuse(404, "NotFound")
        elif parse_qs(url.query).get("watch", ["0"])[0] not in ("0", "false"):
            self._refuse(405, "MethodNotAllowed", details={"group": GROUP, "kind": "gauges"})
        else:
            self._answer(200, _DOCUMENTS[url.path])

    def log_message(self, format: str, *args: object) -> None:
        """The aggregator keeps probing, which would fill every failing test's output."""

    def _refuse(self, code: int, reason: str, **more: object) -> None:
        status = {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure"}
        self._answer(code, status | {"code": code, "reason": reason, "message": reason, **more})

    def _answer(self, code: int, document: Object) -> None:
        body = json.dumps(document).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def aggregated(cluster: ControlPlane) -> Iterator[None]:
    """Serve behind a control plane that `aggregates`. A thread lets it outlast any event loop."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*Authority(cluster.directory, "addon-ca").issue("addon"))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            cluster.kubectl("apply", "-f", "-", stdin=json.dumps(_registration(server.server_port)))
            _await_served(cluster)
            yield
        finally:
            server.shutdown()


def _await_served(cluster: ControlPlane) -> None:
    """Discovery learns of it some time after the APIService is available."""
    deadline = time.monotonic() + 60
    while True:
        try:
            cluster.kubectl("get", GAUGES)
            return
        except RuntimeError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def _registration(port: int) -> Object:
    names = {"namespace": "default", "name": "addon"}
    service = {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": names,
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    }
    api_service = {
        "apiVersion": "apiregistration.k8s.io/v1",
        "kind": "APIService",
        "metadata": {"name": f"v1.{GROUP}"},
        "spec": {
            "group": GROUP,
            "version": "v1",
            "groupPriorityMinimum": 1000,
            "versionPriority": 10,
            "insecureSkipTLSVerify": True,
            "service": names | {"port": port},
        },
    }
    return {"apiVersion": "v1", "kind": "List", "items": [service, api_service]}
