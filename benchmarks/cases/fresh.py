"""A fresh list of a small namespace of a large resource."""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator

from benchmarks.case import Case, Figures, Invalid, Row, Run, percentiles
from benchmarks.rig import audit, objects, plane
from benchmarks.rig.daemon import serving
from muxd_client import AsyncClient, Selection
from tests.harness.api import Api, revision_of

_PODS, _NAMESPACE, _IN_NAMESPACE = 20_000, "small", 5
_READS = 20  # Of each kind, in a repeat.
# kube-apiserver asks etcd for progress at most every 100 ms. Closer reads would wait for that,
# which would flatter muxd, since its target is a multiple of that time.
_GAP = 0.12
_DIRECT, _WAYS = "kube-apiserver", ("HTTP", "gRPC")
_BOUND = "times (2 × kube-apiserver's + 10 ms)"  # noqa: RUF001


async def measure(run: Run) -> AsyncIterator[Figures]:
    cluster = await plane.of(run, plane.Build(), _PODS)
    api, apiserver = cluster.api, cluster.cluster.apiserver
    await cluster.pods(_PODS)
    await api.apply("namespaces", _NAMESPACE)
    for i in range(_IN_NAMESPACE):
        await api.create("pods", objects.pod(i), namespace=_NAMESPACE)
    cluster.objects["pods"] += _IN_NAMESPACE
    async with (
        serving(run, cluster.kubeconfig(plane.FREE), sources=["pods"]) as muxd,
        Api(muxd.http.url) as shim,
    ):
        await muxd.client.progress("pods")
        readers: dict[str, Api | AsyncClient] = {_DIRECT: api, "HTTP": shim, "gRPC": muxd.client}
        for reader in readers.values():
            await _list(reader)
        await apiserver.calm()
        for _ in range(run.repeats):
            times, price = defaultdict(list), defaultdict[str, float](float)
            for way, reader in [*readers.items()] * _READS:
                await asyncio.sleep(_GAP)
                changed = await cluster.change("pods", objects.name_of(0), _NAMESPACE)
                foreign, mark = await cluster.change(plane.UNWATCHED), cluster.audit.mark()
                with muxd.process.timed() as ours, apiserver.timed() as theirs:
                    began = time.monotonic()
                    revision, listed = await _list(reader)
                    times[way].append(time.monotonic() - began)
                if revision < foreign or len(listed) != _IN_NAMESPACE or changed not in listed:
                    raise Invalid(f"a list by {way} missed a write that came before it")
                requests = cluster.audit.between(mark, cluster.audit.mark())[audit.READ]
                price[f"{way} CPU in kube-apiserver, ms"] += 1000 * theirs.cpu / _READS
                if way != _DIRECT:
                    price[f"{way} CPU in muxd, ms"] += 1000 * ours.cpu / _READS
                    price[f"{way} requests, per list"] += requests / _READS
            figures = dict(price)
            for way in readers:
                figures |= percentiles(f"{way} list", times[way])
            bound = 2 * statistics.median(times[_DIRECT]) + 0.01
            yield figures | {f"{_BOUND} by {w}": statistics.median(times[w]) / bound for w in _WAYS}


async def _list(reader: Api | AsyncClient) -> tuple[int, list[int]]:
    """The list's revision, and its objects'. Both clients decode them."""
    if isinstance(reader, Api):
        page = await reader.list("pods", _NAMESPACE)
        return revision_of(page), [revision_of(item) for item in page["items"]]
    result = await reader.list(Selection("pods", namespaces=_NAMESPACE))
    return result.revision, [revision_of(item.object) for item in result.objects]


CASE = Case(
    name="fresh-list",
    about="A fresh list of 5 Pods in a namespace, beside 20,000 elsewhere",
    measure=measure,
    rows=[
        Row(
            ours=f"{way} list median, ms",
            peers=(f"{_DIRECT} list median, ms",),
            price=(
                f"{way} requests, per list",
                f"{way} CPU in kube-apiserver, ms",
                f"{way} CPU in muxd, ms",
            ),
            judged=f"{_BOUND} by {way}",
            at_most=1,
        )
        for way in _WAYS
    ],
    shares=True,
)
