"""A single etcd member, spoken to through its JSON gateway."""

import json
import urllib.request
from base64 import b64encode
from pathlib import Path
from typing import Any

from tests.harness import tools
from tests.harness.process import Server, free_ports


class Etcd(Server):
    def __init__(self, version: str, data_dir: Path) -> None:
        self.url, peer_url = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        self._compacted = 0
        command = [
            tools.find(f"etcd-{version}"),
            f"--data-dir={data_dir}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        ]
        super().__init__(command, log_file=data_dir.with_suffix(".log"), probe=self.revision)

    def revision(self) -> int:
        any_key = "AA=="
        return int(self._call("range", key=any_key)["header"]["revision"])

    def compact(self, revision: int | None = None) -> int:
        """Discard the history before a revision, by default the current one, and return that."""
        revision = revision or self.revision()
        if revision > self._compacted:  # etcd refuses to compact at one revision twice.
            self._call("compaction", revision=revision, physical=True)
            self._compacted = revision
        return revision

    def delete_prefix(self, prefix: str) -> None:
        """Delete many keys in one revision, as the end of a lease does."""
        start = prefix.encode()
        end = start[:-1] + bytes([start[-1] + 1])
        self._call("deleterange", key=b64encode(start).decode(), range_end=b64encode(end).decode())

    def _call(self, method: str, **request: Any) -> Any:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/v3/kv/{method}", json.dumps(request).encode(), 10) as reply:
            return json.load(reply)
