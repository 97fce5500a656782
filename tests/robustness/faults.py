"""The faults, and a seeded plan of them. Each heals before it returns."""

import asyncio
import contextlib
import random
import time
from collections import defaultdict
from collections.abc import Sequence

from tests.harness.cluster import ControlPlane
from tests.harness.process import Server
from tests.harness.proxy import FaultProxy
from tests.harness.relay import Relay
from tests.robustness.evidence import REPLICAS, RESOURCES, STORED, WIDGETS, Fault, Mode
from tests.robustness.recorder import Recorder
from tests.robustness.replica import RELAYED, USERS, Replica
from tests.robustness.truth import Truth
from tests.robustness.workload import Workload

KINDS = (
    *(f"{verb}-{victim}" for verb in ("kill", "pause") for victim in ("muxd", "worker")),
    *(f"{verb}-{victim}" for verb in ("kill", "pause") for victim in ("apiserver", "etcd")),
    *(f"{verb}-stored" for verb in ("kill", "stop", "rewind")),
    *("gap", "compact", "delay", "hold", "cut", "blackhole", "garble"),
    *("throttle", "expire-token", "stop-readers"),
)
LEDGER_KINDS = (
    *(f"{verb}-ledger" for verb in ("cut", "stall", "delay", "blackhole", "compact")),
    *("kill-relay", "pause-relay"),
)
MARKER_KINDS = ("delete-marker", "forbid-marker")
# So that each run restarts the replica without a store, and the one with.
_REPLICA_OF = {"kill-muxd": REPLICAS[1]} | {k: STORED for k in KINDS if k.endswith("-stored")}


def kinds_of(mode: Mode) -> tuple[str, ...]:
    """Its own come more often."""
    return KINDS + {"ledger": LEDGER_KINDS * 2, "marker": MARKER_KINDS * 3}.get(mode, ())


def plan(seed: int | str, count: int, kinds: Sequence[str] = KINDS) -> list[list[Fault]]:
    """Rounds of up to three overlapping faults. All the kinds come before any is repeated."""
    pick = random.Random(f"faults {seed}")
    deck: list[str] = []
    while len(deck) < count:
        deck += pick.sample(kinds, len(kinds))
    faults = [
        Fault(
            kind,
            _REPLICA_OF.get(kind, pick.choice(REPLICAS)),
            # Only a quiet resource that lags can fall into the blind spot, or be missed in a gap.
            WIDGETS if kind in ("hold", "gap") and pick.random() < 0.7 else pick.choice(RESOURCES),
            after=round(pick.uniform(0.2, 1), 2),
            seconds=round(pick.uniform(1, 3), 2),
        )
        for kind in deck[:count]
    ]
    rounds = []
    while faults:
        size = pick.randint(1, 3)
        rounds.append(faults[:size])
        del faults[:size]
    return rounds


class Injector:
    def __init__(
        self,
        cluster: ControlPlane,
        truth: Truth,
        workload: Workload,
        replicas: Sequence[Replica],
        recorders: Sequence[Recorder],
    ) -> None:
        self._cluster = cluster
        self._truth = truth
        self._workload = workload
        self._replicas = {replica.name: replica for replica in replicas}
        self._recorders = recorders
        self._turns: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def inject(self, fault: Fault) -> None:
        await asyncio.sleep(fault.after)
        replica = self._replicas[fault.replica]
        match fault.kind.split("-"):
            case [verb, "stored" | "muxd"] if verb != "pause":
                await self._restart(replica, verb, fault.seconds)
            case ["gap"]:
                await self._open_gap(replica.proxy, fault)
            case ["kill", victim]:
                await self._kill(self._process(victim, replica), fault.seconds)
            case ["pause", victim]:
                await self._pause(self._process(victim, replica), fault.seconds)
            case ["calm"]:
                await asyncio.sleep(fault.seconds)
            case ["compact"]:
                await self._compact(replica.proxy, fault.seconds)
            case [verb, "ledger"]:
                path = random.Random(str(fault)).choice(replica.ledger_paths)
                async with self._turns[path]:
                    await self._disturb_ledger(verb, path, fault)
            case [verb, "marker"]:
                async with self._turns[verb]:
                    await self._disturb_marker(verb, fault)
            case ["stop", "readers"]:
                await self._stop_readers(fault)
            case _:
                await _disturb(replica, fault)

    def _process(self, victim: str, replica: Replica) -> Server:
        shared = {"apiserver": self._cluster.apiserver, "etcd": self._cluster.etcd}
        return (shared | self._replicas[RELAYED].processes | replica.processes)[victim]

    async def _kill(self, process: Server, seconds: float) -> None:
        async with self._turns[process]:
            process.stop()
            await asyncio.sleep(seconds)
            await asyncio.to_thread(process.start, 180)

    async def _restart(self, replica: Replica, verb: str, seconds: float) -> None:
        muxd = replica.processes["muxd"]
        async with self._turns[muxd]:
            if verb == "rewind":
                replica.copy_store()
                await asyncio.sleep(seconds)
                muxd.stop()
                replica.put_back_store()
            elif verb == "kill" and replica.name == STORED:
                # Clients that keep up are ahead of the store, and would never need its history.
                with contextlib.ExitStack() as stack:
                    for recorder in self._recorders[::2]:
                        stack.enter_context(recorder.stopped())
                    await asyncio.sleep(seconds)
                    muxd.stop()
                    await asyncio.sleep(0.2)  # A connection that breaks drops what was unread.
            else:
                await asyncio.to_thread(replica.terminate if verb == "stop" else muxd.stop)
                await asyncio.sleep(seconds)
            replica.wiretap.restarting()
            await asyncio.to_thread(muxd.start, 180)

    async def _open_gap(self, proxy: FaultProxy, fault: Fault) -> None:
        """Nothing is written while kube-apiserver is down, so a watch must be behind by then."""
        apiserver, plural = self._cluster.apiserver, fault.resource.partition(".")[0]
        async with self._turns[apiserver]:
            proxy.hold(plural)
            await asyncio.sleep(fault.seconds)
            apiserver.stop()
            proxy.cut(plural)
            proxy.release(plural)
            await asyncio.to_thread(apiserver.start, 180)

    async def _pause(self, process: Server, seconds: float) -> None:
        async with self._turns[process]:
            with process.paused():
                await asyncio.sleep(seconds)

    async def _compact(self, proxy: FaultProxy, seconds: float) -> None:
        """Events have no watch cache, so a watch of them that is behind cannot be continued."""
        proxy.hold("events")
        await asyncio.sleep(seconds)
        await self._compact_etcd()
        proxy.cut("events")
        proxy.release("events")

    async def _compact_etcd(self) -> None:
        async with self._turns[self._cluster.etcd]:
            await asyncio.to_thread(self._cluster.etcd.compact, await self._truth.catch_up())

    async def _disturb_ledger(self, verb: str, path: Relay, fault: Fault) -> None:
        """A ledger that is wrong does harm only while a watch lags, so one does meanwhile."""
        breaks = verb in ("cut", "compact")  # After a blackhole, muxd must notice by itself.
        lag = Fault(
            "hold" if breaks else "delay", fault.replica, fault.resource, 0, fault.seconds + 2
        )
        lagging = asyncio.create_task(_disturb(self._replicas[fault.replica], lag))
        pick, end = random.Random(str(fault)), time.monotonic() + fault.seconds
        match verb:
            case "delay":
                path.delay = lambda: pick.uniform(0, 0.5)
            case "stall":
                path.delay = lambda: end - time.monotonic()
            case _:
                path.die()
        await asyncio.sleep(fault.seconds)
        if verb == "compact":
            await self._compact_etcd()
        if breaks:
            path.cut()
        path.delay = None
        path.revive()
        await lagging

    async def _disturb_marker(self, verb: str, fault: Fault) -> None:
        if verb == "delete":
            await self._workload.remove_marker(fault.resource)
            await asyncio.sleep(fault.seconds)
            await self._workload.place_marker(fault.resource)
        else:
            await self._workload.allow((), "marker", ["patch"])
            await asyncio.sleep(fault.seconds)
            await self._workload.allow(USERS, "marker", ["patch"])

    async def _stop_readers(self, fault: Fault) -> None:
        async def stop(recorder: Recorder) -> None:
            with recorder.stopped():
                await flood
                await asyncio.sleep(fault.seconds)

        flood = asyncio.create_task(self._workload.flood())
        await asyncio.gather(*map(stop, self._recorders[REPLICAS.index(fault.replica) :: 2]))


async def _disturb(replica: Replica, fault: Fault) -> None:
    """Come between one replica and kube-apiserver."""
    proxy, plural = replica.proxy, fault.resource.partition(".")[0]
    match fault.kind:
        case "delay":
            pick = random.Random(str(fault))
            proxy.delay(plural, lambda: pick.uniform(0, 0.5))
            await asyncio.sleep(fault.seconds)
            proxy.delay(plural, None)
        case "hold":
            proxy.hold(plural)
            await asyncio.sleep(fault.seconds)
            proxy.release(plural)
        case "cut":
            proxy.hold(plural)  # So that events are lost with the connection.
            await asyncio.sleep(fault.seconds / 2)
            proxy.cut()
            proxy.release(plural)
        case "garble":
            proxy.garble(plural)
            await asyncio.sleep(fault.seconds / 2)
        case "blackhole":
            proxy.blackhole()
            await asyncio.sleep(fault.seconds)
            proxy.online()
            # muxd must notice the other silent watches. For this one it would take a minute.
            proxy.cut("events")
        case "throttle":
            proxy.throttled = True
            proxy.cut()
            await asyncio.sleep(fault.seconds)
            proxy.throttled = False
        case "expire-token":
            replica.expire_token()
            proxy.cut()
            await asyncio.sleep(fault.seconds)
            replica.renew_token()
        case _:
            raise ValueError(f"no such fault: {fault.kind}")
