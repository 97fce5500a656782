"""One `muxd serve` process, with its own proxy to kube-apiserver and its own view worker."""

import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from tests.harness.cluster import ControlPlane
from tests.harness.process import Server
from tests.harness.proxy import FaultProxy
from tests.harness.relay import LedgerRelay, Relay, port_of
from tests.harness.serve import MuxdServer
from tests.robustness.evidence import (
    HISTORY_BYTES,
    MARKER,
    REPLICAS,
    RESOURCES,
    STORED,
    TAGS,
    VIEW,
    Load,
    Mode,
    Start,
)
from tests.robustness.wiretap import Wiretap

USERS = ("alice", "bob")
RELAYED = REPLICAS[1]

_SETTINGS = {
    "sources": list(RESOURCES),
    "historyBytes": HISTORY_BYTES,
    # Short enough for a round to reach: reopened watches, and bookmarks.
    "watchTimeout": "6s",
    "bookmarkInterval": "300ms",
}


class Replica:
    """With a ledger, the first reads etcd itself, and the second through `muxd ledger`."""

    def __init__(
        self, name: str, cluster: ControlPlane, mode: Mode, bug: str | None, *, secrets: bool
    ) -> None:
        self.name = name
        self.wiretap = Wiretap(name)
        self.proxy = FaultProxy(cluster, self.wiretap.observe)
        self.ledger_paths: list[Relay] = []  # Each hop from etcd to it.
        self.processes: dict[str, Server] = {}
        self._cluster = cluster
        self._mode = mode
        self._secrets = secrets  # Whether a store keeps them.
        self._failed_stops: list[str] = []
        self._module = ["tests.robustness.planted", bug] if bug else ["muxd"]
        self._tokens = [cluster.tokens[user] for user in USERS]
        # Unlike a port, a socket's path cannot be taken while its process is dead.
        self.grpc_address = f"unix:{self._file('grpc')}"
        self.http_socket = self._file("http")
        self._builds = self._file("builds")

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.proxy, contextlib.AsyncExitStack() as stack:
            self._builds.touch()
            self.renew_token()
            self._cluster.write_kubeconfig(
                self._file("kubeconfig"), server=self.proxy.url, token_file=self._file("token")
            )
            settings = _SETTINGS | {
                "grpcListen": self.grpc_address,
                "httpListen": f"unix:{self.http_socket}",
                "proofs": "all" if self._mode == "all" else "stream",
            }
            if self.name == STORED:
                settings |= {"stateDir": self._file("state"), "stateSecrets": self._secrets}
            if self._mode == "marker":
                settings["sources"] = [{"resource": r, "marker": MARKER} for r in RESOURCES]
            elif self._mode == "ledger":
                settings |= await self._reach_ledger(stack)
            self.processes["muxd"] = muxd = MuxdServer(
                self._cluster.directory,
                self._file("kubeconfig"),
                settings,
                name=f"{self.name}.muxd",
                module=self._module,
            )
            self.processes["worker"] = worker = Server(
                [sys.executable, "-m", "tests.robustness.view", self.grpc_address, self._builds],
                log_file=self._file("worker.log"),
                probe=lambda: None,
            )
            async with muxd.running(), worker.running():
                yield

    async def _reach_ledger(self, stack: contextlib.AsyncExitStack) -> dict[str, str]:
        async def path_to(address: str) -> str:
            self.ledger_paths.append(await stack.enter_async_context(Relay(port_of(address))))
            return self.ledger_paths[-1].address

        etcd = f"http://{await path_to(self._cluster.etcd.url)}"
        if self.name != RELAYED:
            return {"etcdServers": etcd}
        self.processes["relay"] = relay = LedgerRelay(self._cluster.directory, etcd)
        await stack.enter_async_context(relay.running())
        return {"ledger": await path_to(relay.address)}

    def terminate(self) -> None:
        if code := self.processes["muxd"].terminate(timeout=120):
            self._failed_stops.append(f"muxd {self.name} exited with {code} on SIGTERM")

    def copy_store(self) -> None:
        """As a crash at this moment would leave it."""
        muxd = self.processes["muxd"]
        with muxd.paused():
            os.waitid(os.P_PID, muxd.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            shutil.copytree(self._file("state"), self._file("copy"))

    def put_back_store(self) -> None:
        shutil.rmtree(self._file("state"))
        self._file("copy").rename(self._file("state"))

    def expire_token(self) -> None:
        self.proxy.expired_token = self._tokens[0]
        self._tokens.reverse()

    def renew_token(self) -> None:
        self._file("new-token").write_text(self._tokens[0])
        self._file("new-token").replace(self._file("token"))

    def starts(self) -> list[Start]:
        return [Start(t, self.name, role) for role, p in self.processes.items() for t in p.launches]

    def builds(self) -> list[Load]:
        noted = map(str.split, self._builds.read_text().splitlines())
        return [Load(float(t), self.name, VIEW, int(revision) // TAGS) for t, revision in noted]

    def crashes(self) -> list[str]:
        found = self._failed_stops.copy()
        for role, process in self.processes.items():
            if process.crashed:
                found.append(f"{role} {self.name} exited")
            if role != "worker" and "Traceback (most recent call last)" in process.log():
                found.append(f"{role} {self.name} logged a traceback")
            if role != "worker" and "Unclosed client session" in process.log():
                found.append(f"{role} {self.name} leaked a session")
        return found

    def _file(self, suffix: str) -> Path:
        return self._cluster.directory / f"{self.name}.{suffix}"
