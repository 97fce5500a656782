"""`muxd serve` in a process of its own, so that it shares no event loop with the stopwatch."""

import contextlib
import socket
import sys
from collections.abc import Iterator

from tests.harness.cluster import ControlPlane
from tests.harness.process import Server, free_ports


@contextlib.contextmanager
def serving(cluster: ControlPlane, *flags: str) -> Iterator[str]:
    """Yield its gRPC address."""
    [port] = free_ports(1)
    address = f"127.0.0.1:{port}"
    listen = [f"--grpc-listen={address}", "--http-listen=127.0.0.1:0"]
    muxd = [sys.executable, "-m", "muxd"]
    server = Server(
        [*muxd, "serve", f"--kubeconfig={cluster.kubeconfig}", *listen, *flags],
        log_file=cluster.directory / f"muxd-{port}.log",
        probe=lambda: socket.create_connection(("127.0.0.1", port)).close(),
    )
    try:
        server.start()
        yield address
    finally:
        server.stop()
