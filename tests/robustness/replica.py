"""One `muxd serve` process, with its own proxy to kube-apiserver and its own view worker."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import yaml

from tests.harness.cluster import ControlPlane
from tests.harness.process import Server
from tests.harness.proxy import FaultProxy
from tests.robustness.evidence import RESOURCES, Proofs
from tests.robustness.wiretap import Wiretap

USERS = ("alice", "bob")

_SETTINGS = {
    "sources": list(RESOURCES),
    # Small and short enough for a round to reach: trimmed logs, reopened watches, bookmarks.
    "historyBytes": "8Mi",
    "watchTimeout": "6s",
    "bookmarkInterval": "300ms",
}


class Replica:
    def __init__(self, name: str, cluster: ControlPlane, proofs: Proofs, bug: str | None) -> None:
        self.name = name
        self.wiretap = Wiretap(name)
        self.proxy = FaultProxy(cluster, self.wiretap.observe)
        self._cluster = cluster
        self._tokens = [cluster.tokens[user] for user in USERS]
        # Unlike a port, a socket's path cannot be taken while its process is dead.
        self.grpc_address = f"unix:{self._file('grpc')}"
        self.http_socket = self._file("http")

        program = ["tests.robustness.planted", bug] if bug else ["muxd"]
        flags = [
            f"--config={self._file('yaml')}",
            f"--kubeconfig={self._file('kubeconfig')}",
            f"--grpc-listen={self.grpc_address}",
            f"--http-listen=unix:{self.http_socket}",
            f"--proofs={proofs}",
        ]
        self.muxd = Server(
            [sys.executable, "-m", *program, "serve", *flags],
            log_file=self._file("muxd.log"),
            probe=self._probe,
        )
        self.worker = Server(
            [sys.executable, "-m", "tests.robustness.view", self.grpc_address],
            log_file=self._file("worker.log"),
            probe=lambda: None,
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.proxy:
            self._file("yaml").write_text(yaml.safe_dump(_SETTINGS))
            self.renew_token()
            self._cluster.write_kubeconfig(
                self._file("kubeconfig"), server=self.proxy.url, token_file=self._file("token")
            )
            try:
                await asyncio.to_thread(self.muxd.start)
                self.worker.start()
                yield
            finally:
                self.worker.stop()
                self.muxd.stop()

    def expire_token(self) -> None:
        self.proxy.expired_token = self._tokens[0]
        self._tokens.reverse()

    def renew_token(self) -> None:
        self._file("new-token").write_text(self._tokens[0])
        self._file("new-token").replace(self._file("token"))

    def crashes(self) -> list[str]:
        """muxd restarts a source that raises, which would hide the bug from its clients."""
        processes = {"muxd": self.muxd, "worker": self.worker}
        found = [f"{role} {self.name} exited" for role, p in processes.items() if p.crashed]
        if "Traceback (most recent call last)" in self._file("muxd.log").read_text():
            found.append(f"muxd {self.name} logged a traceback")
        return found

    def _file(self, suffix: str) -> Path:
        return self._cluster.directory / f"{self.name}.{suffix}"

    def _probe(self) -> None:
        """Only that it listens. Other faults may keep it from being ready."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(str(self.http_socket))
