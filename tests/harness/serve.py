"""`muxd serve` in a process of its own, to be measured, paused or killed."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.process import Server, free_ports, knock


class MuxdServer(Server):
    """Keeps its configuration and log in `directory`, under its `name`.

    Settings are spelled as in a file, and it listens on free ports unless they say otherwise.
    `module` is what `python -m` runs, with any arguments that go before `serve`. It counts as
    started once it listens, since a fault may keep it from being ready.
    """

    def __init__(
        self,
        directory: Path,
        kubeconfig: Path,
        settings: Mapping[str, object] = {},
        *,
        name: str = "muxd",
        module: Sequence[str] = ("muxd",),
        log_level: str = "info",
    ) -> None:
        grpc, http = (f"127.0.0.1:{port}" for port in free_ports(2))
        settings = {"kubeconfig": kubeconfig, "grpcListen": grpc, "httpListen": http, **settings}
        self.grpc_address = str(settings["grpcListen"])
        self.http_address = str(settings["httpListen"])
        config = directory / f"{name}.yaml"
        config.write_text(json.dumps(settings, default=str))
        flags = f"--config={config}", f"--log-level={log_level}"
        super().__init__(
            [sys.executable, "-m", *module, "serve", *flags],
            log_file=directory / f"{name}.log",
            probe=lambda: (knock(self.grpc_address), knock(self.http_address)),
            name=name,
        )

    def first_traceback(self) -> str:
        """muxd restarts a source that raises, so only its log shows such a bug."""
        _, title, rest = self.log().partition("Traceback (most recent call last)")
        return title + rest[:4000]
