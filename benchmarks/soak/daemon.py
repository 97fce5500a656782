"""The daemon under test, known only by its ports, its metrics and its log."""

from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soak.verdict import Sample
from tests.harness.api import Api
from tests.harness.cluster import ControlPlane
from tests.harness.relay import port_of
from tests.harness.serve import MuxdServer

HISTORY_BYTES = 2 << 20
LINGER = 2.0
WRITE_TIMEOUT = 2.0
_SETTINGS = {
    "historyBytes": HISTORY_BYTES,
    "sources": ["configmaps", "secrets"],
    "sourceLinger": f"{LINGER}s",
    "writeTimeout": f"{WRITE_TIMEOUT}s",
    "watchTimeout": "20s",
}


class Daemon(MuxdServer):
    def __init__(self, cluster: ControlPlane, *, leaky: bool) -> None:
        module = ["benchmarks.soak.leaky" if leaky else "muxd"]
        super().__init__(cluster.directory, cluster.kubeconfig, _SETTINGS, module=module)

    async def sample(self) -> Sample:
        # On a new connection each time, so that it counts the same in every sample.
        async with Api(f"http://{self.http_address}") as api:
            text = await api.request("GET", "/metrics")
        totals: defaultdict[str, float] = defaultdict(float)
        for family in text_string_to_metric_families(text):
            for series in family.samples:
                totals[series.name] += series.value
        found = dict(totals)  # A missing metric must not read as a level zero.
        return Sample(
            memory=found["process_resident_memory_bytes"] / 2**20,
            tasks=found["muxd_tasks"],
            descriptors=found["process_open_fds"],
            sources=found["muxd_sources"],
            history=found["muxd_source_history_bytes"],
        )

    @property
    def grpc_port(self) -> int:
        return port_of(self.grpc_address)

    @property
    def http_port(self) -> int:
        return port_of(self.http_address)
