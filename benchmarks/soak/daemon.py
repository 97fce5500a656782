"""The daemon under test, known only by its ports, its metrics and its log."""

import contextlib
import json
import socket
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.soak.verdict import Sample
from tests.harness.api import Api
from tests.harness.cluster import ControlPlane
from tests.harness.process import Server, free_ports

HISTORY_BYTES = 2 << 20
LINGER = 2.0
WRITE_TIMEOUT = 2.0


@dataclass(frozen=True)
class Daemon:
    grpc_port: int
    http_port: int
    log: Path

    async def sample(self) -> Sample:
        # On a new connection each time, so that it counts the same in every sample.
        async with Api(f"http://127.0.0.1:{self.http_port}") as api:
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

    def first_traceback(self) -> str:
        _, title, rest = self.log.read_text(errors="replace").partition("Traceback (most recent")
        return title + rest[:4000]


@contextlib.contextmanager
def serving(cluster: ControlPlane, *, leaky: bool) -> Iterator[Daemon]:
    grpc_port, http_port = free_ports(2)
    settings = {
        "kubeconfig": str(cluster.kubeconfig),
        "grpcListen": f"127.0.0.1:{grpc_port}",
        "httpListen": f"127.0.0.1:{http_port}",
        "historyBytes": HISTORY_BYTES,
        "sources": ["configmaps", "secrets"],
        "sourceLinger": f"{LINGER}s",
        "writeTimeout": f"{WRITE_TIMEOUT}s",
        "watchTimeout": "20s",
    }
    config, log = cluster.directory / "muxd.json", cluster.directory / "muxd.log"
    config.write_text(json.dumps(settings))
    module = "benchmarks.soak.leaky" if leaky else "muxd"
    server = Server(
        [sys.executable, "-m", module, "serve", f"--config={config}"],
        log_file=log,
        probe=lambda: socket.create_connection(("127.0.0.1", grpc_port)).close(),
    )
    try:
        server.start()
        yield Daemon(grpc_port, http_port, log)
    finally:
        server.stop()
