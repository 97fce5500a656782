"""Starts the bare relays, which show what Python costs before muxd adds anything."""

import contextlib
import sys
from collections.abc import AsyncIterator

from benchmarks.case import Run
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.process import spawn
from benchmarks.rig.stage import Stage
from tests.harness.pki import Authority
from tests.harness.process import free_ports


@contextlib.asynccontextmanager
async def relaying(
    run: Run, stage: Stage, *, tls: bool = False, grpc: bool = False
) -> AsyncIterator[Endpoint]:
    [port], direct = free_ports(1), stage.direct
    command = [
        sys.executable,
        "-m",
        "benchmarks.peers.grpc_relay" if grpc else "benchmarks.peers.http_relay",
        f"--port={port}",
        f"--watch={direct.url}{stage.resource.path}?watch=true&resourceVersion={stage.revision}",
        f"--ca-file={direct.ca_file or ''}",
    ]
    ca_file = None
    if tls:
        authority = Authority(run.directory, f"relay-ca-{port}")
        ca_file = authority.cert_file
        command += ["--key-pair", *map(str, authority.issue(f"relay-{port}"))]
    # muxd turns gRPC's fork support off too.
    env = {"RELAY_TOKEN": direct.token, "GRPC_ENABLE_FORK_SUPPORT": "0"}
    async with spawn("grpcio" if grpc else "relay", *command, env=env) as child:
        await child.listening(port)
        yield Endpoint(child, f"127.0.0.1:{port}", grpc=grpc, ca_file=ca_file)
