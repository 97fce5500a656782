"""The most deliveries a second that each server makes with p99 latency under a second."""

import contextlib
import math
from collections.abc import AsyncIterator
from operator import itemgetter

from benchmarks.case import Case, Figures, Invalid, Row, Run
from benchmarks.rig import bystander, load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.objects import WIDGETS

# With fewer, the writes that it takes to saturate muxd would saturate kube-apiserver first.
_WATCHERS = 5000
_SECONDS = 3
_STEP = 1.25  # How close the search gets.
_OURS, _PEER = (f"{name} deliveries, per s" for name in ("muxd", "kube-apiserver"))
_OURS_PER_CPU, _PEER_PER_CPU = (
    f"{name} deliveries, per CPU-second" for name in ("muxd", "kube-apiserver")
)
_RATIO = "times kube-apiserver's"


class Search:
    """Tries rates of writing until one passes and the next higher does not."""

    def __init__(self, endpoint: Endpoint, cluster: stage.Stage, guess: float) -> None:
        self._endpoint = endpoint
        self._cluster = cluster
        self._rate = guess
        self._stride = _STEP**2
        self._open = contextlib.AsyncExitStack()
        self._crowd: load.Crowd | None = None

    async def repeat(self, times: int) -> list[dict[str, float]]:
        """Over the same connections where it can, since they take longer to open than a trial."""
        try:
            return [await self._best() for _ in range(times)]
        finally:
            await self._hang_up()

    async def _best(self) -> dict[str, float]:
        passed: list[dict[str, float]] = []
        low, high = 0.0, math.inf
        while high > low * _STEP * 1.01:
            if self._rate * _SECONDS < 1:
                raise Invalid(f"{self._endpoint.server.name} keeps up with no rate at all")
            if figures := await self._try(self._rate):
                low = self._rate
                passed.append(figures)
            else:
                high = self._rate
            if not low:
                self._rate = high / self._stride
            else:
                self._rate = min(low * self._stride, math.sqrt(low * high))
        self._rate, self._stride = low, _STEP  # The next repeat starts close by.
        return max(passed, key=itemgetter(f"{self._endpoint.server.name} deliveries, per s"))

    def _figures(self, done: load.Round) -> dict[str, float]:
        name = self._endpoint.server.name
        return {
            f"{name} deliveries, per s": _throughput(done),
            f"{name} deliveries, per CPU-second": done.report.deliveries / done.server.cpu,
            f"{name} latency p99, ms": 1000 * done.report.p99,
            f"{name} CPU, cores": done.server.cpu / done.server.wall,
            f"{name}'s generator CPU, cores": done.generator.cpu / done.generator.wall,
        }

    async def _try(self, rate: float) -> dict[str, float] | None:
        self._crowd = self._crowd or await self._open.enter_async_context(
            load.watching(self._endpoint, self._cluster, _WATCHERS)
        )
        async with bystander.standing(self._endpoint, self._cluster, rate=bystander.LIGHT) as waits:
            done = await self._crowd.round(rate, _SECONDS, patience=5)
        report = done.report
        print(
            f"  {self._endpoint.server.name} at {rate:.1f} events/s: p99 {report.p99:.2f} s, "
            f"{report.closed} watchers closed, {report.behind} behind",
            flush=True,
        )
        if not report.whole:
            await self._hang_up()
        return self._figures(done) | waits.figures if report.whole and report.p99 < 1 else None

    async def _hang_up(self) -> None:
        self._crowd = None
        await self._open.aclose()
        await self._endpoint.server.calm()


def _throughput(done: load.Round) -> float:
    """Up to the last delivery, so that a backlog which was still growing earns nothing."""
    return done.report.deliveries / max(done.report.seconds, _SECONDS)


async def measure(run: Run) -> AsyncIterator[Figures]:
    async with stage.real(WIDGETS) as cluster, following(run, cluster, tls=True) as muxd:
        ours = await Search(muxd.http, cluster, guess=64).repeat(run.repeats)
        theirs = await Search(cluster.direct, cluster, guess=10).repeat(run.repeats)
    for muxd_figures, peer_figures in zip(ours, theirs, strict=True):
        yield muxd_figures | peer_figures | {_RATIO: muxd_figures[_OURS] / peer_figures[_PEER]}


CASE = Case(
    name="capacity",
    about="The most deliveries a second to 5,000 TLS watchers with p99 under 1 s",
    measure=measure,
    rows=[
        Row(ours=_OURS, peers=(_PEER,), judged=_RATIO, at_least=5),
        Row(ours=_OURS_PER_CPU, peers=(_PEER_PER_CPU,)),
        bystander.row(),
    ],
)
