"""`muxd serve` in a process of its own, so that it shares no event loop with the stopwatch."""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.case import Invalid, Run
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.process import PATIENCE, Process, Usage, spawn
from benchmarks.rig.stage import Stage
from muxd_client import AsyncClient
from tests.harness.pki import Authority
from tests.harness.process import free_ports


@dataclass(frozen=True)
class Daemon:
    process: Process
    http: Endpoint
    grpc: Endpoint
    client: AsyncClient


class _Profiled(Process):
    """Is profiled only while it is timed, which leaves set-up out."""

    def __init__(self, daemon: Process, prefix: Path) -> None:
        super().__init__(daemon.name, daemon.pid)
        self._file = Path(f"{prefix}-{daemon.pid}.prof")

    @contextlib.contextmanager
    def timed(self) -> Iterator[Usage]:
        os.kill(self.pid, signal.SIGUSR1)
        with super().timed() as usage:
            yield usage
        self._file.unlink(missing_ok=True)
        os.kill(self.pid, signal.SIGUSR2)
        deadline = time.monotonic() + PATIENCE
        while not self._file.exists():  # It may be killed next.
            if time.monotonic() > deadline:
                raise Invalid("muxd did not save its profile")
            time.sleep(0.02)


@contextlib.asynccontextmanager
async def serving(
    run: Run, kubeconfig: Path, *, tls: bool = False, token: str = "", **settings: object
) -> AsyncIterator[Daemon]:
    """With a `token`, callers are checked by the cluster. Settings are spelled as in a file."""
    ports = free_ports(2)
    grpc, http = (f"127.0.0.1:{port}" for port in ports)
    directory = run.directory / f"muxd-{ports[0]}"
    directory.mkdir(exist_ok=True)
    settings |= {"kubeconfig": kubeconfig, "grpcListen": grpc, "httpListen": http}
    ca_file = token_file = None
    if tls:
        authority = Authority(directory, "ca")
        ca_file, pair = authority.cert_file, authority.issue("muxd")
        settings |= {"tlsCertFile": pair.cert_file, "tlsPrivateKeyFile": pair.key_file}
    if token:
        token_file = directory / "token"
        token_file.write_text(token)
        settings |= {"auth": "kubernetes", "maxStreamsPerCaller": 50_000}
    config = directory / "muxd.yaml"
    config.write_text(json.dumps(settings, default=str))

    program = ["benchmarks.rig.profiled", str(run.profile)] if run.profile else ["muxd"]
    async with (
        spawn("muxd", sys.executable, "-m", *program, "serve", f"--config={config}") as child,
        AsyncClient(grpc, timeout=PATIENCE, ca_file=ca_file, token_file=token_file) as client,
    ):
        await child.listening(ports[0])
        process = _Profiled(child, run.profile) if run.profile else child
        endpoint = Endpoint(process, http, ca_file=ca_file, token=token)
        yield Daemon(process, endpoint, replace(endpoint, address=grpc, grpc=True), client)


@contextlib.asynccontextmanager
async def following(run: Run, stage: Stage, *, tls: bool = False) -> AsyncIterator[Daemon]:
    """A daemon that holds the stage's resource. Over TLS, it checks callers if the stage does."""
    token = stage.direct.token if tls else ""
    sources = [stage.resource.name]
    async with serving(run, stage.kubeconfig, tls=tls, token=token, sources=sources) as daemon:
        await daemon.client.progress(stage.resource.name)
        yield daemon
