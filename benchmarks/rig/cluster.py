"""The tests' control plane, with what only benchmarks need of it."""

import asyncio
import base64
import re
import uuid

import aiohttp

from benchmarks.case import Invalid
from benchmarks.rig import objects
from benchmarks.rig.endpoint import Endpoint
from tests.harness.api import Api
from tests.harness.cluster import ControlPlane
from tests.harness.process import PATIENCE

_PER_TRANSACTION = 100  # etcd allows 128.


class Cluster(ControlPlane):
    @property
    def endpoint(self) -> Endpoint:
        address = self.url.removeprefix("https://")
        return Endpoint(self.apiserver, address, ca_file=self.ca_file, token=self.token)

    async def add_pods(self, api: Api, indexes: range) -> None:
        """Create one, and copy its stored bytes in etcd. The API would take minutes for 20,000."""
        first = (await api.create("pods", objects.pod(indexes[0])))["metadata"]
        prefix = "/registry/pods/default/"
        async with aiohttp.ClientSession(self.etcd.url, raise_for_status=True) as etcd:
            async with etcd.post("/v3/kv/range", json={"key": _b64(prefix + first["name"])}) as got:
                stored = base64.b64decode((await got.json())["kvs"][0]["value"])

            def copy(index: int) -> dict[str, object]:
                # Names and UIDs have fixed lengths, so the protobuf stays valid.
                name = objects.name_of(index)
                value = stored.replace(first["name"].encode(), name.encode())
                value = value.replace(first["uid"].encode(), str(uuid.uuid4()).encode())
                return {"requestPut": {"key": _b64(prefix + name), "value": _b64(value)}}

            for start in range(1, len(indexes), _PER_TRANSACTION):
                puts = [copy(i) for i in indexes[start : start + _PER_TRANSACTION]]
                async with etcd.post("/v3/kv/txn", json={"success": puts}) as answer:
                    await answer.read()

        last = {
            "resourceVersion": 0,
            "fieldSelector": f"metadata.name={objects.name_of(indexes[-1])}",
        }
        async with asyncio.timeout(PATIENCE):
            while not (await api.list("pods", "default", **last))["items"]:
                await asyncio.sleep(0.2)


async def metric(api: Api, name: str, **labels: str) -> float:
    """The sum of kube-apiserver's own series whose labels match these patterns."""
    series = re.findall(rf"^{name}{{(.*)}} (\S+)$", await api.request("GET", "/metrics"), re.M)
    if not series:
        raise Invalid(f"kube-apiserver has no metric {name}")
    wanted = [re.compile(rf'\b{label}="(?:{pattern})"') for label, pattern in labels.items()]
    return sum(float(value) for found, value in series if all(w.search(found) for w in wanted))


def _b64(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
