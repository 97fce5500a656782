"""The memory that a watcher takes while nothing happens."""

from collections.abc import AsyncIterator
from functools import partial

from benchmarks.case import Case, Figures, Row, Run
from benchmarks.rig import load, stage
from benchmarks.rig.daemon import following
from benchmarks.rig.endpoint import Endpoint
from benchmarks.rig.relay import relaying

_WATCHERS = 10_000
_MOST_REPEATS = 2  # Connecting is slow, and the figures hardly vary.
_AIOHTTP, _BARE = "aiohttp relay", "bare protocol"
_OURS, *_PEERS = (f"{name} memory per watcher, KiB" for name in ("muxd", _AIOHTTP, _BARE))


async def measure(run: Run, *, tls: bool) -> AsyncIterator[Figures]:
    async with stage.simulated(run, pods=200) as cluster:
        for _ in range(min(run.repeats, _MOST_REPEATS)):
            # New processes each time, since old ones would reuse the memory that they had freed.
            async with following(run, cluster, tls=tls) as muxd:
                figures = await _weigh("muxd", muxd.http, cluster)
            for name, peer in zip((_AIOHTTP, _BARE), _PEERS, strict=True):
                async with relaying(run, cluster, tls=tls, bare=name == _BARE) as relay:
                    figures |= await _weigh(name, relay, cluster)
                figures[f"times the {name}'s"] = figures[_OURS] / figures[peer]
            yield figures


async def _weigh(name: str, endpoint: Endpoint, cluster: stage.Stage) -> dict[str, float]:
    server = endpoint.server
    async with load.watching(endpoint, cluster, 1):  # Whatever is loaded on first use.
        before = server.memory()
    with server.timed() as usage:
        async with load.watching(endpoint, cluster, _WATCHERS, warm=False) as crowd:
            idle = server.memory()
            (await crowd.settle([await cluster.write()])).require_whole()
            used = server.memory()
    return {
        f"{name} memory per watcher, KiB": (idle - before) / _WATCHERS / 1024,
        f"{name} after one event, KiB": (used - before) / _WATCHERS / 1024,
        f"{name} CPU per watcher, µs": 1e6 * usage.cpu / _WATCHERS,
        f"{name} wall time, s": usage.wall,
    }


PLAIN, TLS = [
    Case(
        name=name,
        about=f"10,000 idle watchers {how}, beside a relay with and without aiohttp",
        measure=partial(measure, tls=tls),
        # muxd stands on aiohttp, so this judges what it adds. The other peer shows aiohttp's part.
        rows=[Row(ours=_OURS, peers=(*_PEERS,), judged=f"times the {_AIOHTTP}'s", at_most=1.5)],
    )
    for name, how, tls in (("idle-plain", "without TLS", False), ("idle-tls", "over TLS", True))
]
