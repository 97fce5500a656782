"""kine on SQLite, which k3s runs in place of etcd. It speaks only gRPC."""

from pathlib import Path

from tests.harness import tools
from tests.harness.process import Server, free_ports, knock


class Kine(Server):
    def __init__(self, data_dir: Path) -> None:
        address = f"127.0.0.1:{free_ports(1)[0]}"
        self.url = f"http://{address}"
        data_dir.mkdir()
        super().__init__(
            [tools.find("kine"), f"--listen-address={address}", f"--database={data_dir}/state.db"],
            log_file=data_dir.with_suffix(".log"),
            probe=lambda: knock(address),
        )
