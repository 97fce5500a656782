"""Clients of a replica whose worker and process come and go, against one that is left alone.

`SEEDS=2000 pytest tests/views/test_continuity.py` tries more.
"""

import asyncio
import contextlib
import json
import os
import random
from dataclasses import replace

import pytest

from muxd.api.errors import HubError
from muxd.api.events import EventType
from muxd.api.request import AtLeast, Cursor, Exactly, Order, Selection
from muxd.core.course import Course, Route, Way
from muxd.hub import ObjectEvent
from muxd_client.views import Lookup, Output
from tests.simulation.client import CALLER
from tests.simulation.clock import run
from tests.simulation.disk import Disk
from tests.simulation.server import ApiServer
from tests.views.apps import APPS
from tests.views.rig import ViewRig

SEEDS = int(os.environ.get("SEEDS", "8"))


def related(pod):
    return [Lookup("secrets", labels=f"k={pod['metadata']['labels']['k']}")]


def build(pod, found):
    """Pods contest some names, and one write can change several outputs, or none."""
    secrets = [secret["metadata"] for secret in found[0]]
    for name in pod["metadata"]["labels"]["out"]:
        status = {"found": [secret["name"] for secret in secrets]}
        yield Output({"metadata": {"name": name}, "status": status}, [s["uid"] for s in secrets])


VIEW = replace(APPS, primary="pods", related=related, build=build)


class Client:
    """It hangs up after any event, and comes back with its cursor or its last revision."""

    def __init__(self, chance, *, by_cursor=True, restless=0.0):
        self.resets, self.state = [], {}
        self.runs = []  # Each snapshot's revision, and the events that followed it.
        self._chance, self._by_cursor, self.restless = chance, by_cursor, restless
        self._start = AtLeast()

    async def follow(self, muxd):
        while True:
            with contextlib.suppress(HubError):
                wanted = [Selection(VIEW.name)], Order.DEFAULT, self._start
                with contextlib.closing(await muxd.hub.watch(*wanted, caller=CALLER)) as watch:
                    while all(self._take(watch, event) for event in (await watch.next()).events):
                        pass
            await asyncio.sleep(self._chance.choice((0.01, 1, 15)))

    def _take(self, watch, event):
        if event.type is EventType.RESET:
            self.resets.append(f"{event.reason}: {event.message}")
            self.state, self._start = {}, AtLeast()
            return True
        if isinstance(event, ObjectEvent):
            record, body = event.record, event.record.body
            self.state[record.key] = json.loads(body)["status"], record.audience
            if event.type is EventType.DELETED:
                del self.state[record.key]
            if event.places:
                self.runs[-1][1].append((event.revision, event.type, body, event.audiences))
        elif event.type is EventType.SYNCED:
            self.runs.append((event.revision, []))
        if event.places:
            cursor = Cursor(watch.cursor_at(event.places))
            self._start = cursor if self._by_cursor else Exactly(event.revision)
        return not event.places or self._chance.random() >= self.restless


async def write(cluster, chance):
    while True:
        await asyncio.sleep(chance.choice((0, 0.01, 0.3, 1, 4)))
        cluster.put("leases", "a/foreign")
        resource, key = chance.choice(("pods", "secrets")), f"a/{chance.choice('xyz')}"
        if chance.random() < 0.15 and key in cluster.state(resource):
            cluster.delete(resource, key)
        else:
            outputs = chance.choice(("p", "qr", "pqrs", "t"))
            cluster.put(resource, key, k=chance.choice("12"), out=outputs)


async def story(seed, hardship=""):
    """A "forgetful" author changes the functions at each return, and never the code version.

    With "short" histories, muxd keeps only a few changes, and etcd is compacted at each restart.
    """
    forgetful, short = hardship == "forgetful", hardship == "short"
    chance, api, disk = random.Random(seed), ApiServer(), Disk()
    view = replace(VIEW, writable=chance.random() < 0.5)
    # Lists may overlook an object, and then a reset is right.
    settings = {"proofs": chance.choice(("stream", "all")), "source_linger": 30}
    stored = {"state_secrets": forgetful or chance.random() < 0.6}
    stored |= {"history_bytes": chance.choice((8_000, 50_000))} if short else {}
    clients = [
        Client(chance, by_cursor=by_cursor, restless=restless)
        for by_cursor in (True, False)
        for restless in (0, 0.3)
    ]
    witness, links, served = Client(chance), [], 0

    def edition(number):
        def changed(pod, found):
            for output in build(pod, found):
                output.object["status"]["edition"] = number
                yield output

        return replace(view, build=changed) if forgetful else view

    async with ViewRig(api=api, **settings) as calm:
        api.cluster.put("pods", "a/always", k="1", out="u")
        await calm.work(edition(-1))
        calm.tasks.spawn(witness.follow(calm), "witness")
        writer, lives, went_back = None, chance.randint(2, 4), False
        for life in range(lives):
            async with ViewRig(api=api, disk=disk, **settings, **stored) as muxd:
                links.append(muxd.link)
                if not life:
                    worker = await muxd.work(edition(0))
                for client in clients:
                    muxd.tasks.spawn(client.follow(muxd), "client")
                if not life:
                    await asyncio.sleep(15)
                    writer = calm.tasks.spawn(write(api.cluster, chance), "writer")
                    await worker.leave()
                for turn in range(chance.randint(1, 3)):
                    await asyncio.sleep(chance.choice((0, 0.5, 3, 10)))
                    worker = muxd.register(edition(10 * life + turn))
                    await asyncio.sleep(chance.choice((0.01, 0.1, 1, 5, 5)))
                    went_back |= 0 < worker.built < served
                    served = max(served, muxd.source(VIEW.name).progress.frontier)
                    if chance.random() < 0.8:
                        await worker.leave()
                    else:
                        break
                if life == lives - 1:
                    writer.cancel()
                    await worker.leave()
                    await muxd.work(edition(-1))
                    for client in clients:
                        client.restless = 0
                    await asyncio.sleep(30)
                elif graceful := chance.random() < 0.5:
                    await muxd.hub.drain()
            disk = disk.reboot(0 if graceful else chance.randint(0, 2))
            if short:
                api.cluster.compact("pods", api.cluster.revision("pods") - chance.randint(0, 9))
            await asyncio.sleep(chance.choice((0, 3)))

    blind = any(link.overlooked for link in (calm.link, *links))
    assert blind or short or not witness.resets  # A compaction can overtake its watches too.
    for client in clients:
        assert client.state == witness.state, "a client is left with other outputs"
        assert blind or hardship or not client.resets, "a client is reset"
        for synced, events in () if blind or forgetful or witness.resets else client.runs:
            due = [event for event in witness.runs[0][1] if event[0] > synced]
            ended = events is not client.runs[-1][1]
            assert events == due[: len(events) if ended else None], "a client gets other events"
    assert blind or forgetful or not went_back, "a read goes back in time"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_clients_get_the_events_of_an_undisturbed_replica(seed):
    run(story(seed), seed)


@pytest.mark.parametrize("hardship", ["forgetful", "short"])
@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_whoever_cannot_go_on_exactly_is_reset(seed, hardship):
    run(story(seed, hardship), seed)


def routed(change):
    choose = Course._choose
    return "_choose", lambda course, proved, now: change(choose(course, proved, now), proved)


PLANTED = {
    "no digest": (("_check", lambda *_: None), "forgetful", "other outputs"),
    "too early an origin": (
        ("origin", lambda course, at: course.past.since if course.is_restart else at),
        "short",
        "other (events|outputs)",
    ),
    "served at once": (routed(lambda route, _: route._replace(target=0)), "", "back in time"),
    "never continues": (
        routed(lambda route, _: Route(Way.AFRESH) if route.way is Way.CONTINUE else route),
        "",
        "is reset",
    ),
    "skips ahead": (
        routed(lambda route, now: route._replace(start=now) if route.way is Way.REPLAY else route),
        "",
        "other (events|outputs)",
    ),
}


@pytest.mark.parametrize(("bug", "hardship", "symptom"), PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_is_noticed(monkeypatch, bug, hardship, symptom):
    monkeypatch.setattr(Course, *bug)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(30):
            run(story(seed, hardship), seed)
