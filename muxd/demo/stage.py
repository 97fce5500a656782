"""A simulated cluster with releases and monitors, and a real daemon in front of it."""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from muxd.config import Address, Config
from muxd.daemon import Daemon
from muxd.sim import Cluster, ResourceType, Simulator

_GROUP = "demo.muxd.example"
RELEASES = ResourceType("releases", "Release", group=_GROUP, custom=True)
MONITORS = ResourceType("monitors", "Monitor", group=_GROUP, custom=True)
RESOURCES = (RELEASES, MONITORS)


@dataclass(frozen=True, slots=True)
class Stage:
    sim: Simulator
    daemon: Daemon
    directory: Path  # Removed with the stage.


@contextlib.asynccontextmanager
async def new_stage() -> AsyncIterator[Stage]:
    """On free loopback ports, with a kubeconfig of its own: no real cluster is ever touched."""
    with tempfile.TemporaryDirectory(prefix="muxd-demo-") as directory:
        async with Simulator() as sim:
            for resource in RESOURCES:
                sim.cluster.install(resource)
            any_port = Address(host="127.0.0.1")
            config = Config(
                kubeconfig=sim.write_kubeconfig(Path(directory, "kubeconfig")),
                grpc_listen=any_port,
                http_listen=any_port,
                history_bytes=4 << 20,
                stall_after=1,  # The story waits to be told of a stall.
            )
            async with Daemon(config) as daemon:
                yield Stage(sim, daemon, Path(directory))


def write_release(cluster: Cluster, app: str, *, version: int) -> int:
    return cluster.apply(RELEASES.name, app, labels={"app": app}, spec={"version": version})


def write_monitor(cluster: Cluster, app: str, *, ready: int) -> int:
    return cluster.apply(MONITORS.name, app, labels={"app": app}, status={"ready": ready})
