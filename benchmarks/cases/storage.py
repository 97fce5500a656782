"""The example server's storages, beside handlers that read an informer's cache."""

import asyncio
import contextlib
import itertools
import json
import ssl
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp

from benchmarks.case import Case, Figures, Invalid, Row, Run, percentiles
from benchmarks.rig.cluster import in_parallel, metric
from tests.harness.api import Api
from tests.harness.cluster import ControlPlane
from tests.harness.example import AggregatedServer, install_crds, register
from tests.harness.process import PATIENCE
from tests.harness.serve import MuxdServer
from tests.harness.wait import until

_OBJECTS = 2000  # Of each input, all in one namespace, which is the worst for a proof.
_SMALL, _IN_SMALL = "small", 20  # Beside those.
_WRITES, _FRESH_WRITES, _LISTINGS = 1000, 200, 20
_FOREIGN_SECONDS = 0.05
_VIEWS, _CACHE = "apps.example", "cached.example"
_MERGE = {"Content-Type": "application/merge-patch+json"}
_GET_BOUND = "times (2 × the cache's + 2 ms)"  # noqa: RUF001


class _Client:
    """Goes through the aggregator. Decoding an answer is not timed, since that would flatter."""

    def __init__(self, session: aiohttp.ClientSession, kinds: list[str]) -> None:
        self._session, self._kinds = session, kinds
        self._serial = itertools.count()
        self.times: dict[str, list[float]] = defaultdict(list)

    async def write_and_read(self, group: str, who: str) -> bool:
        """Returns whether the read showed the write."""
        n = next(self._serial)
        i = n % _OBJECTS
        path = f"{self._kinds[i % len(self._kinds)].lower()}s/n{i}"
        patch = {"spec": {"version": f"v{n}"}}
        await self._send(f"{who} PATCH", "PATCH", group, path, json=patch, headers=_MERGE)
        read = await self._send(f"{who} Get", "GET", group, path)
        return bool(read["spec"]["version"] == f"v{n}")

    async def list_all(
        self, group: str, who: str, *, at_once: bool = False, small: bool = False
    ) -> None:
        """The last two kinds have no objects."""
        plurals = [*(f"{kind.lower()}s" for kind in self._kinds), "applications", "credentials"]
        lists = (self._fetch("GET", group, p, _SMALL if small else "default") for p in plurals)
        began = time.monotonic()
        bodies = await asyncio.gather(*lists) if at_once else [await each for each in lists]
        self.times[who].append(time.monotonic() - began)
        items = [item for body in bodies for item in json.loads(body)["items"] or ()]
        if sum(item["status"]["ready"] for item in items) != (_IN_SMALL if small else _OBJECTS):
            raise Invalid(f"the lists of {group} are not whole")

    async def _send(self, name: str, method: str, group: str, path: str, **options: Any) -> Any:
        began = time.monotonic()
        body = await self._fetch(method, group, path, **options)
        self.times[name].append(time.monotonic() - began)
        return json.loads(body)

    async def _fetch(
        self, method: str, group: str, path: str, namespace: str = "default", **options: Any
    ) -> bytes:
        url = f"/apis/{group}/v1/namespaces/{namespace}/{path}"
        async with self._session.request(method, url, **options) as response:
            if response.status != 200:
                raise Invalid(f"{method} {url}: {await response.text()}")
            return await response.read()


async def after_own_writes(run: Run) -> AsyncIterator[Figures]:
    async with _serving(run, "own-writes") as (client, _):
        for _ in range(run.repeats):
            client.times.clear()
            shown = dict.fromkeys((_VIEWS, _CACHE), 0)
            # In turn, so that both meet the same noise.
            for _ in range(_WRITES):
                for group, who in (_CACHE, "cache"), (_VIEWS, "views"):
                    shown[group] += await client.write_and_read(group, who)
            await client.list_all(_VIEWS, "views 31 lists just after a write")
            for _ in range(_LISTINGS):
                for group, who in (_CACHE, "cache"), (_VIEWS, "views"):
                    await client.list_all(group, f"{who} 31 lists")
            median = {name: statistics.median(times) for name, times in client.times.items()}
            yield _figures(client) | {
                _GET_BOUND: median["views Get"] / (2 * median["cache Get"] + 0.002),
                "times the cache's lists": median["views 31 lists"] / median["cache 31 lists"],
                "times the cache's PATCH": median["views PATCH"] / median["cache PATCH"],
                "reads of 1,000 that show the write": shown[_VIEWS],
                "cache reads of 1,000 that show the write": shown[_CACHE],
            }


async def fresh(run: Run) -> AsyncIterator[Figures]:
    async with _serving(run, "fresh") as (client, api):
        for _ in range(run.repeats):
            client.times.clear()
            before = await _lists(api)
            for _ in range(_FRESH_WRITES):
                if not await client.write_and_read(_VIEWS, "fresh"):
                    raise Invalid("a fresh read missed a write that came before it")
            lists = (await _lists(api) - before) / _FRESH_WRITES
            for _ in range(3):
                await client.list_all(_VIEWS, "31 fresh lists at once", at_once=True)
                await client.list_all(
                    _VIEWS, "31 fresh small lists at once", at_once=True, small=True
                )
            await client.list_all(_VIEWS, "31 fresh lists in turn")
            await client.list_all(_VIEWS, "31 fresh small lists in turn", small=True)
            yield _figures(client) | {"upstream lists, per write and Get": lists}


def _figures(client: _Client) -> dict[str, float]:
    every = (percentiles(name, times) for name, times in client.times.items())
    return {name: value for figures in every for name, value in figures.items()}


async def _lists(api: Api) -> float:
    return await metric(api, "apiserver_request_total", group="deploy.example", verb="LIST")


@contextlib.asynccontextmanager
async def _serving(run: Run, reads: str) -> AsyncIterator[tuple[_Client, Api]]:
    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(ControlPlane(aggregates=True))
        api = await stack.enter_async_context(cluster.api())
        install_crds(cluster)
        socket = f"unix:{cluster.directory}/muxd.sock"
        example = AggregatedServer(cluster, f"--muxd={socket}", f"--reads={reads}", name="example")
        await stack.enter_async_context(example.running())
        register(cluster, example.port)
        served = (await api.request("GET", f"/apis/{_VIEWS}/v1"))["resources"]
        kinds = [r["kind"] for r in served if "patch" in r["verbs"] and r["kind"] != "Application"]
        await api.apply("namespaces", _SMALL)
        for namespace, count in ("default", _OBJECTS), (_SMALL, _IN_SMALL):
            await in_parallel(_populate(api, kinds, namespace, count))

        muxd = MuxdServer(run.directory, cluster.kubeconfig, {"grpcListen": socket})
        await stack.enter_async_context(muxd.running())
        flag = f"--kinds={','.join(kinds)},Application,Credential"
        cache = AggregatedServer(cluster, flag, name="cached", package="benchmarks/go/cached")
        await stack.enter_async_context(cache.running())
        register(cluster, cache.port, _CACHE)
        await until(example.is_ready, PATIENCE)
        await muxd.calm()

        tls = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=cluster.ca_file))
        headers = {"Authorization": f"Bearer {cluster.token}"}
        session = aiohttp.ClientSession(cluster.url, connector=tls, headers=headers)
        client = _Client(await stack.enter_async_context(session), kinds)
        writer = asyncio.create_task(_write_elsewhere(api))
        stack.callback(writer.cancel)
        yield client, api
        if writer.done():
            raise Invalid(f"the foreign writer stopped: {writer.exception()}")


def _populate(api: Api, kinds: list[str], namespace: str, count: int) -> Iterator[Any]:
    for i in range(count):
        kind = kinds[i % len(kinds)]
        name = f"{kind.lower()}-n{i}"
        metadata = {"namespace": namespace, "name": name, "labels": {"deploy.example/kind": kind}}
        yield api.create("releases", {"metadata": metadata, "spec": {"chart": "c", "version": "0"}})
        metadata = {"namespace": namespace, "name": name, "labels": {"release": name}}
        yield api.create("monitors", {"metadata": metadata, "ready": True})


async def _write_elsewhere(api: Api) -> None:
    for count in itertools.count():
        await api.apply("serviceaccounts", "foreign", labels={"count": str(count)})
        await asyncio.sleep(_FOREIGN_SECONDS)


CASES = (
    Case(
        name="storage-own-writes",
        about="Storages on views, read after their own writes: 2,000 primaries and 2,000 related",
        measure=after_own_writes,
        rows=[
            Row(
                ours="views Get median, ms",
                peers=("cache Get median, ms",),
                price=("views Get p99, ms",),
                judged=_GET_BOUND,
                at_most=1,
            ),
            Row(
                ours="views 31 lists median, ms",
                peers=("cache 31 lists median, ms",),
                price=("views 31 lists just after a write median, ms",),
                judged="times the cache's lists",
                at_most=3,
            ),
            Row(
                ours="views PATCH median, ms",
                peers=("cache PATCH median, ms",),
                judged="times the cache's PATCH",
                at_most=3,
            ),
            Row(
                ours="reads of 1,000 that show the write",
                peers=("cache reads of 1,000 that show the write",),
                at_least=_WRITES,
                always=True,
            ),
        ],
    ),
    Case(
        name="storage-fresh",
        about="The same storages with fresh reads, each Get just after a write",
        measure=fresh,
        rows=[
            Row(
                ours="fresh Get p99, ms",
                price=("upstream lists, per write and Get",),
                at_most=150,
            ),
            *(
                Row(ours=f"{lists} in turn median, ms", price=(f"{lists} at once median, ms",))
                for lists in ("31 fresh lists", "31 fresh small lists")
            ),
        ],
    ),
)
