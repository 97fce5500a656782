"""An etcd member, spoken to through its JSON gateway."""

import json
import urllib.request
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tests.harness import tools
from tests.harness.pki import Authority
from tests.harness.process import Server, free_ports

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Etcd(Server):
    """`peer_urls` are those of all members, of which this is number `member`.

    With an `authority` it also serves mutual TLS, at `secure_url`.
    """

    def __init__(
        self,
        version: str,
        data_dir: Path,
        *flags: str,
        authority: Authority | None = None,
        peer_urls: Sequence[str] = (),
        member: int = 0,
    ) -> None:
        port, secure_port, peer_port = free_ports(3)
        self.url, self.secure_url = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{secure_port}"
        peer_urls = peer_urls or [f"http://127.0.0.1:{peer_port}"]
        self._compacted = 0
        self._headers: dict[str, str] = {}
        command = [
            tools.find(f"etcd-{version}"),
            f"--name={member}",
            f"--data-dir={data_dir}",
            f"--listen-client-urls={self.url}{f',{self.secure_url}' if authority else ''}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peer_urls[member]}",
            f"--initial-advertise-peer-urls={peer_urls[member]}",
            f"--initial-cluster={','.join(f'{n}={url}' for n, url in enumerate(peer_urls))}",
            "--unsafe-no-fsync",
            *flags,
        ]
        if authority:
            pair = authority.issue("etcd")
            command += [f"--cert-file={pair.cert_file}", f"--key-file={pair.key_file}"]
            command += [f"--trusted-ca-file={authority.cert_file}", "--client-cert-auth"]
        super().__init__(command, log_file=data_dir.with_suffix(".log"), probe=self.revision)

    def revision(self) -> int:
        any_key = "AA=="
        return int(self._call("kv/range", key=any_key)["header"]["revision"])

    def compact(self, revision: int | None = None) -> int:
        """Discard the history before a revision, by default the current one, and return that."""
        revision = revision or self.revision()
        if revision > self._compacted:  # etcd refuses to compact at one revision twice.
            self._call("kv/compaction", revision=revision, physical=True)
            self._compacted = revision
        return revision

    def put(self, key: str | bytes, value: str | bytes = "") -> int:
        reply = self._call("kv/put", key=_encode(key), value=_encode(value))
        return int(reply["header"]["revision"])

    def delete_prefix(self, prefix: str) -> int:
        """Delete many keys in one revision, as the end of a lease does."""
        return int(self._call("kv/deleterange", **_range(prefix))["header"]["revision"])

    def confine(self, user: str, prefix: str) -> None:
        """Turn on etcd's roles. The certificate of that name may read one prefix and no more."""
        for name in ("root", user):
            self._call("auth/user/add", name=name, password=name)
            self._call("auth/role/add", name=name)
            self._call("auth/user/grant", user=name, role=name)
        self._call("auth/role/grant", name=user, perm={"permType": "READ", **_range(prefix)})
        self._call("auth/enable")
        token = self._call("auth/authenticate", name="root", password="root")["token"]
        self._headers = {"Authorization": token}

    def _call(self, method: str, **fields: Any) -> Any:
        url, body = f"{self.url}/v3/{method}", json.dumps(fields).encode()
        with _DIRECT.open(urllib.request.Request(url, body, self._headers), timeout=10) as reply:
            return json.load(reply)


def _encode(data: str | bytes) -> str:
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def _range(prefix: str) -> dict[str, str]:
    return {"key": _encode(prefix), "range_end": _encode(prefix[:-1] + chr(ord(prefix[-1]) + 1))}
