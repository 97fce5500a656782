"""Watchers join and leave a chorus at any moment of a round, and each gets every change once."""

import asyncio
import random

import pytest

from muxd.api.events import EventType
from muxd.api.request import Exactly, Order, Selection
from muxd.hub import ObjectEvent
from tests.drivers.rig import Rig
from tests.simulation import clock
from tests.simulation.client import CALLER
from tests.simulation.world import finely


def encode(batch):
    return b"".join(b"%d " % e.revision for e in batch.events if isinstance(e, ObjectEvent))


class Watcher:
    """Its own socket and outlet."""

    def __init__(self, subscription, start):
        self.subscription, self.socket, self.start = subscription, self, start
        self.got, self.is_full, self.fails, self.seated = [], False, False, 0
        subscription.bookmark_interval, subscription.on_wake = None, self.wake
        self.wake()

    def is_closing(self):
        return False

    def write(self, data):
        if self.fails and self.subscription.chorus:
            self.fails = False
            raise OSError
        self.seated += bool(self.subscription.chorus)
        self.got += map(int, data.split())

    def wake(self):
        while not self.is_full:
            if (batch := self.subscription.poll()) is None:
                self.subscription.rest(self, encode)
                break
            for event in batch.events:
                assert event.type is not EventType.RESET
                if event.type is EventType.BOOKMARK:
                    assert event.revision >= max(self.got, default=0)
            self.write(encode(batch))


async def play(rng):
    asyncio.get_running_loop().cost = 0.0001
    async with Rig() as muxd:
        await muxd.subscribe("pods")
        watchers, written = [], [muxd.cluster.put("pods", "a/x")]

        async def join():
            start = rng.choice(written[-3:])
            opening = muxd.hub.watch(
                [Selection("pods")], Order.DEFAULT, Exactly(start), caller=CALLER
            )
            watchers.append(Watcher(await opening, start))

        for _ in range(12):
            await join()
        for _ in range(300):
            one = rng.choice(watchers)
            match rng.randrange(12):
                case 0:
                    await join()
                case 1:
                    one.subscription.bookmark_soon(at_any_risk=False)
                case 2:
                    one.is_full = not one.is_full
                    one.subscription.chorus or one.wake()
                case 3:
                    assert one.subscription.position[1] >= max(one.got, default=0)
                case 4:
                    one.fails = rng.random() < 0.2
                case 5:
                    muxd.cluster.put("leases", "a/unwatched")
                case _:
                    written.append(muxd.cluster.put("pods", "a/x"))
            await asyncio.sleep(rng.choice([0, 0.001, 0.004, 0.02]))
        for watcher in watchers:
            if watcher.is_full:
                watcher.is_full = False
                watcher.subscription.chorus or watcher.wake()
        await asyncio.sleep(5)
        for watcher in watchers:
            assert watcher.got == [revision for revision in written if revision > watcher.start]
            watcher.subscription.close()
        assert sum(watcher.seated for watcher in watchers) > 100


@pytest.mark.parametrize("seed", range(10))
def test_each_gets_every_change_once(seed, monkeypatch):
    monkeypatch.setattr("muxd.hub.crowd._UNIT_BYTES", 0)
    monkeypatch.setattr("muxd.hub.crowd._UNCHECKED_BYTES", 20)
    with finely(seed % 2):
        clock.run(play(random.Random(seed)), seed)
