"""One `muxd serve` process, with its own proxy to kube-apiserver and its own view worker."""

import contextlib
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from tests.harness.cluster import ControlPlane
from tests.harness.process import Server
from tests.harness.proxy import FaultProxy
from tests.harness.serve import MuxdServer
from tests.robustness.evidence import HISTORY_BYTES, RESOURCES, TAGS, VIEW, Load, Proofs, Start
from tests.robustness.wiretap import Wiretap

USERS = ("alice", "bob")

_SETTINGS = {
    "sources": list(RESOURCES),
    "historyBytes": HISTORY_BYTES,
    # Short enough for a round to reach: reopened watches, and bookmarks.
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
        listen = {"grpcListen": self.grpc_address, "httpListen": f"unix:{self.http_socket}"}
        self.muxd = MuxdServer(
            cluster.directory,
            self._file("kubeconfig"),
            {**_SETTINGS, **listen, "proofs": proofs},
            name=f"{name}.muxd",
            module=["tests.robustness.planted", bug] if bug else ["muxd"],
        )
        self._builds = self._file("builds")
        self.worker = Server(
            [sys.executable, "-m", "tests.robustness.view", self.grpc_address, self._builds],
            log_file=self._file("worker.log"),
            probe=lambda: None,
        )
        self._processes = {"muxd": self.muxd, "worker": self.worker}

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.proxy:
            self._builds.touch()
            self.renew_token()
            self._cluster.write_kubeconfig(
                self._file("kubeconfig"), server=self.proxy.url, token_file=self._file("token")
            )
            async with self.muxd.running(), self.worker.running():
                yield

    def expire_token(self) -> None:
        self.proxy.expired_token = self._tokens[0]
        self._tokens.reverse()

    def renew_token(self) -> None:
        self._file("new-token").write_text(self._tokens[0])
        self._file("new-token").replace(self._file("token"))

    def starts(self) -> list[Start]:
        return [
            Start(t, self.name, role) for role, p in self._processes.items() for t in p.launches
        ]

    def builds(self) -> list[Load]:
        noted = map(str.split, self._builds.read_text().splitlines())
        return [Load(float(t), self.name, VIEW, int(revision) // TAGS) for t, revision in noted]

    def crashes(self) -> list[str]:
        found = [f"{role} {self.name} exited" for role, p in self._processes.items() if p.crashed]
        if self.muxd.first_traceback():
            found.append(f"muxd {self.name} logged a traceback")
        return found

    def _file(self, suffix: str) -> Path:
        return self._cluster.directory / f"{self.name}.{suffix}"
