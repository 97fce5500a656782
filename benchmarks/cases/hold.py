"""How long muxd holds a busy resource's events while it proves quiet ones, and at what price."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from benchmarks.case import Case, Figures, Invalid, Row, Run, percentiles
from benchmarks.rig import audit, objects, plane, quiet
from benchmarks.rig.daemon import serving
from benchmarks.rig.plane import BUSY, CONFINED, FREE, MARKER, Build, Plane
from benchmarks.rig.quiet import Reading, Spent, Subscriber, Writer
from muxd_client import Selection
from tests.harness.api import Api, revision_of
from tests.harness.process import Process
from tests.harness.relay import LedgerRelay
from tests.harness.wait import until

_EVENTS = 200  # In a repeat.
_UNPROVED_SECONDS = 4
# The last proofs get this long to end. The rest is longer than the time between muxd's bookmarks.
_SETTLING_SECONDS, _IDLE_SECONDS = 2, 6
_LARGE_BYTES = 250_000

_HOLD, _PEER = "hold p99, ms", "waiting for a bookmark at least, s"
_PAIR, _ALONE, _RATIO = "pair's hold p99, ms", "alone, ms", "times (2 × alone + 100 ms)"  # noqa: RUF001
_COST, _WRITES = "proofs' CPU in kube-apiserver, cores", "the writes alone, cores"
_REQUESTS, _RATE, _IDLE = "proof requests", "proof requests, per s", "requests while idle"
_PRICE = (_RATE, _COST, "muxd CPU, cores")


@dataclass(frozen=True, kw_only=True)
class Scene:
    """What is quiet, and how muxd may prove it."""

    pods: int = 0
    large: int = 0
    kinds: int = 0
    tenants: int = 0
    small: bool = False
    pair: bool = False  # There is a second subscriber, of the busy resource and a small one.
    idle: bool = False  # Count the requests made when nobody waits, too.
    build: Build = field(default_factory=Build)
    user: str = FREE
    proofs: Literal["all", "stream"] = "all"
    aid: Literal["etcd", "relay", "markers"] | None = None

    async def quiet(self, cluster: Plane) -> list[Selection]:
        return [
            *(await cluster.pods(self.pods) if self.pods else ()),
            *(await cluster.large(self.large, _LARGE_BYTES) if self.large else ()),
            *(await cluster.kinds(self.kinds)),
            *(await cluster.tenants(self.tenants) if self.tenants else ()),
            *(await cluster.small() if self.small else ()),
        ]

    async def measure(self, run: Run) -> AsyncIterator[Figures]:
        cluster = await plane.of(run, self.build, self.pods)
        wanted = [await self.quiet(cluster), *([await cluster.small()] if self.pair else [])]
        apiserver, etcd = cluster.cluster.apiserver, cluster.cluster.etcd
        processes: dict[str, Process] = {"kube-apiserver": apiserver, "etcd": etcd}
        narrowed = [{"resource": s.resource, "namespaces": s.namespaces} for s in wanted[0]]
        settings: dict[str, object] = {
            "proofs": self.proofs,
            "sources": [source for source in narrowed if source["namespaces"]],
        }
        async with contextlib.AsyncExitStack() as stack:
            if self.aid == "etcd":
                settings["etcdServers"] = etcd.url
            elif self.aid == "relay":
                relay = LedgerRelay(run.directory, etcd.url)
                processes["relay"] = await stack.enter_async_context(relay.running())
                settings["ledger"] = relay.address
            elif self.aid == "markers":
                settings["sources"] = [
                    {"resource": BUSY, "marker": f"default/{MARKER}"},
                    {"resource": "pods", "marker": f"default/{objects.name_of(0)}"},
                ]
            daemon = serving(run, cluster.kubeconfig(self.user), **settings)  # type: ignore[arg-type]
            muxd = await stack.enter_async_context(daemon)
            processes["muxd"] = muxd.process
            subscribers = [await quiet.subscribe(muxd, cluster, each) for each in wanted]
            await apiserver.calm()

            writer, began = Writer(cluster, processes), time.monotonic()
            bookmark = asyncio.create_task(_next_bookmark(cluster.api, wanted[0][0]))
            stack.callback(bookmark.cancel)
            with muxd.process.timed():
                first, proved = await _follow(writer, subscribers, run.repeats * _EVENTS)
            once = {_PEER: (bookmark.result() if bookmark.done() else time.monotonic()) - began}
            if self.idle:
                once[_IDLE] = await _while_idle(cluster, subscribers[0])
        # Only now that muxd has gone is it certain that no proof is under way.
        unproved = await _write_alone(cluster)
        for start in range(first, first + run.repeats * _EVENTS, _EVENTS):
            yield _holds(writer, subscribers, slice(start, start + _EVENTS), run)
        yield once | _price(proved, unproved)


async def _follow(
    writer: Writer, subscribers: Sequence[Subscriber], count: int
) -> tuple[int, Spent]:
    """Returns the index of the first event that counts, and what `count` of them cost.

    The meters are read at two deliveries, so however rare proofs are, a whole number lie between.
    """
    first = asyncio.get_running_loop().create_future()

    async def lead(subscriber: Subscriber) -> tuple[Reading, Reading]:
        await subscriber.receive(1)
        opening = writer.read()
        first.set_result(opening.writes + 1)
        await subscriber.receive(first.result() + count)
        return opening, writer.read()

    async def accompany(subscriber: Subscriber) -> None:
        while not first.done():
            await subscriber.receive(len(subscriber.released) + 1)
        await subscriber.receive(first.result() + count)

    async with writer.running():
        async with asyncio.TaskGroup() as tasks:
            readings = tasks.create_task(lead(subscribers[0]))
            for subscriber in subscribers[1:]:
                tasks.create_task(accompany(subscriber))
        await until(lambda: min(len(writer.seen), len(writer.written)) >= first.result() + count)
    return first.result(), writer.spent(*readings.result())


def _holds(writer: Writer, subscribers: Sequence[Subscriber], part: slice, run: Run) -> Figures:
    seen, (released, *others) = writer.seen[part], (s.released[part] for s in subscribers)
    figures = percentiles("hold", quiet.delays(seen, released))
    figures |= percentiles("write to delivery", quiet.delays(writer.written[part], released))
    for pair in others:
        figures |= percentiles("pair's hold", quiet.delays(seen, pair))
        figures[_ALONE] = statistics.median(run.earlier[0][_HOLD])
        figures[_RATIO] = figures[_PAIR] / (2 * figures[_ALONE] + 100)
    return figures


def _price(proved: Spent, unproved: Spent) -> dict[str, float]:
    cores = {name: cpu / proved.seconds for name, cpu in proved.cpu.items()}
    writes = {
        name: cpu / unproved.writes * proved.writes / proved.seconds
        for name, cpu in unproved.cpu.items()
    }
    requests = proved.requests[audit.READ] + proved.requests[audit.WRITE]
    return {
        _REQUESTS: requests,
        _RATE: requests / proved.seconds,
        "marker writes, per s": proved.requests[audit.WRITE] / proved.seconds,
        "routine requests, per s": proved.requests[audit.ROUTINE] / proved.seconds,
        "events, per s": proved.writes / proved.seconds,
        _WRITES: writes["kube-apiserver"],
        **{f"proofs' CPU in {name}, cores": cores.pop(name) - writes[name] for name in writes},
        **{f"{name} CPU, cores": used for name, used in cores.items()},
    }


async def _write_alone(cluster: Plane) -> Spent:
    processes: Mapping[str, Process] = {
        "kube-apiserver": cluster.cluster.apiserver,
        "etcd": cluster.cluster.etcd,
    }
    writer = Writer(cluster, processes)
    await cluster.cluster.apiserver.calm()
    async with writer.running():
        first = writer.read()
        await asyncio.sleep(_UNPROVED_SECONDS)
        return writer.spent(first, writer.read())


async def _while_idle(cluster: Plane, subscriber: Subscriber) -> int:
    """The subscriber stays, and only the foreign writer goes on."""

    async def write_for(seconds: float) -> int:
        for _ in range(round(seconds * quiet.RATE)):
            await asyncio.gather(cluster.change(plane.UNWATCHED), asyncio.sleep(1 / quiet.RATE))
        return cluster.audit.mark()

    async with asyncio.TaskGroup() as tasks:
        reading = tasks.create_task(subscriber.receive(1 << 30))
        marks = await write_for(_SETTLING_SECONDS), await write_for(_IDLE_SECONDS)
        reading.cancel()
    requests = cluster.audit.between(*marks)
    return requests[audit.READ] + requests[audit.WRITE]


async def _next_bookmark(api: Api, selection: Selection) -> float:
    """When a merge that asked for no proofs could first have released anything."""
    start = await api.revision()
    # With a selector, it costs kube-apiserver nothing to send a marker's events here.
    query = {"resourceVersion": start, "allowWatchBookmarks": True, "labelSelector": "absent"}
    async with contextlib.aclosing(api.watch(selection.resource, None, **query)) as events:
        async for event in events:
            if event["type"] == "BOOKMARK" and revision_of(event["object"]) > start:
                return time.monotonic()
    raise Invalid("the watch for bookmarks ended")


def _case(name: str, about: str, scene: Scene, limit: float | None = None) -> Case:
    price = (*_PRICE, *(["relay CPU, cores"] if scene.aid == "relay" else []))
    rows = [Row(ours=_HOLD, peers=(_PEER,), price=price, at_most=limit)]
    if scene.aid in ("etcd", "relay"):
        rows.append(Row(ours=_REQUESTS, at_most=0))
    elif scene.pair:
        rows.append(Row(ours=_PAIR, peers=(_ALONE,), judged=_RATIO, at_most=1))
    elif not scene.small:
        rows.append(Row(ours=_COST, peers=(_WRITES,), at_most=0.1))
    if scene.idle:
        rows.append(Row(ours=_IDLE, at_most=0))
    needs = [_PAIR_ALONE] if scene.pair else []
    about = f"The hold beside {about}"
    return Case(
        name=f"hold-{name}", about=about, measure=scene.measure, rows=rows, needs=needs, shares=True
    )


_OLD, _UNCACHED = Build(etcd="3.4"), Build(watch_cache=False)
_LARGE = "200 quiet Secrets of 250 KB"
_CROWD = "100 quiet resources and 20,000 Pods, with the ledger"
_TENANTS = "one resource in 200 namespaces"
_PAIR_ALONE = _case("pair", "one small quiet resource", Scene(small=True))

# Each can use the control plane of the one before, unless its build differs.
CASES = (
    _case("200-etcd3.4", "200 quiet Pods, on etcd 3.4", Scene(pods=200, build=_OLD), 250),
    *(
        _case(
            f"{n}-uncached",
            f"{n:,} quiet Pods, with no watch cache",
            Scene(pods=n, build=_UNCACHED),
        )
        for n in (200, 2000, 20_000)
    ),
    _case("large-uncached", f"{_LARGE}, with no watch cache", Scene(large=200, build=_UNCACHED)),
    _case("200", "200 quiet Pods", Scene(pods=200, idle=True), 150),
    _case("200-stream", "200 quiet Pods, with --proofs=stream", Scene(pods=200, proofs="stream")),
    _case("2000", "2,000 quiet Pods", Scene(pods=2000), 600),
    _case("large", _LARGE, Scene(large=200)),
    _case("20000", "20,000 quiet Pods", Scene(pods=20_000, idle=True), 2500),
    _case(
        "marker",
        "20,000 quiet Pods, with markers and --proofs=stream",
        Scene(pods=20_000, aid="markers", proofs="stream", idle=True),
        150,
    ),
    _case("ledger", f"{_CROWD} from etcd", Scene(pods=20_000, kinds=100, aid="etcd"), 25),
    _case("ledger-relay", f"{_CROWD}'s relay", Scene(pods=20_000, kinds=100, aid="relay"), 25),
    _PAIR_ALONE,
    _case("resources", "120 quiet resources", Scene(kinds=120, pair=True), 2000),
    _case("namespaces", _TENANTS, Scene(tenants=200, pair=True), 2000),
    _case(
        "namespaces-confined",
        f"{_TENANTS}, which muxd may list only one by one",
        Scene(tenants=200, pair=True, user=CONFINED),
        2000,
    ),
)
