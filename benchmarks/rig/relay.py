"""Starts the relays, which show what Python costs before muxd adds anything."""

import contextlib
import sys
from collections.abc import AsyncIterator

from benchmarks.case import Run
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.stage import Stage
from tests.harness.pki import Authority
from tests.harness.process import Server, free_ports, knock


@contextlib.asynccontextmanager
async def relaying(
    run: Run, stage: Stage, *, tls: bool = False, grpc: bool = False, bare: bool = False
) -> AsyncIterator[Endpoint]:
    [port], direct = free_ports(1), stage.direct
    command = [
        sys.executable,
        "-m",
        "benchmarks.peers.grpc_relay" if grpc else "benchmarks.peers.http_relay",
        f"--port={port}",
        f"--watch={direct.url}{stage.resource.path}?watch=true&resourceVersion={stage.revision}",
        f"--ca-file={direct.ca_file or ''}",
        *(["--bare"] if bare else []),
    ]
    ca_file = None
    if tls:
        authority = Authority(run.directory, f"relay-ca-{port}")
        ca_file = authority.cert_file
        command += ["--key-pair", *map(str, authority.issue(f"relay-{port}"))]
    # muxd turns gRPC's fork support off too.
    env = {"RELAY_TOKEN": direct.token, "GRPC_ENABLE_FORK_SUPPORT": "0"}
    address, log_file = f"127.0.0.1:{port}", run.directory / f"relay-{port}.log"
    name = "grpcio" if grpc else "relay"
    server = Server(command, log_file=log_file, probe=lambda: knock(address), name=name, env=env)
    async with server.running():
        yield Endpoint(server, address, grpc=grpc, ca_file=ca_file)
