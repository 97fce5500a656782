"""A view as its worker and muxd come and go: the cases that chance would seldom find."""

import asyncio
import contextlib
import random
from dataclasses import replace

import pytest

from muxd.aio.tasks import now
from muxd.api.errors import NotFound, Unavailable
from muxd.api.request import AtLeast, Order, Selection
from muxd.core import course
from muxd.views import registry
from muxd.views.memory import Memory
from muxd_client.views import Output
from tests.simulation.client import CALLER
from tests.simulation.clock import virtual
from tests.simulation.disk import Disk
from tests.simulation.history import CUSTOM
from tests.simulation.server import ApiServer
from tests.views.rig import ViewRig
from tests.views.test_continuity import VIEW, Client, build

NAME = VIEW.name


def edited(pod, found):
    return [Output(it.object | {"spec": {}}, it.audience) for it in build(pod, found)]


def put(cluster, name, outputs=None):
    cluster.put("leases", "a/foreign")
    return cluster.put("pods", f"a/{name}", k="1", out=outputs or name)


def changes(subscriber):
    return [event for event in subscriber.events if not event.startswith(("STATUS", "RESET"))]


async def listed(muxd, name=NAME):
    page = await muxd.hub.list([Selection(name)], Order.DEFAULT, AtLeast(), caller=CALLER)
    return [found.record.key for found in page.objects]


class Node:
    """A cluster, and a disk that outlives each process."""

    def __init__(self, **settings):
        self.api, self.disk, self.settings = ApiServer(), Disk(), settings
        self.cluster = self.api.cluster
        put(self.cluster, "x")

    @contextlib.asynccontextmanager
    async def run(self, **settings):
        async with ViewRig(api=self.api, disk=self.disk, **self.settings | settings) as muxd:
            yield muxd
            await asyncio.sleep(0.6)
        self.disk = self.disk.reboot()

    async def cursors(self, names, **settings):
        """From one process: before the first of some writes, and after each."""
        async with self.run(**settings) as muxd:
            await muxd.work(VIEW)
            subscriber = await muxd.subscribe(NAME)
            cursors = [subscriber.cursor]
            for name in names:
                put(self.cluster, name)
                await asyncio.sleep(2)
                cursors.append(subscriber.cursor)
        return cursors


@pytest.mark.parametrize("quiet", [False, True])
@pytest.mark.parametrize(
    "other",
    [{"build": edited}, {"code_version": "2"}, {"writable": True, "build": edited}],
    ids=["functions", "version", "definition"],
)
@pytest.mark.parametrize("restart", [False, True])
@virtual
async def test_a_worker_that_is_not_the_same_resets_those_who_stayed_and_left(
    restart, other, quiet
):
    node = Node()
    async with contextlib.AsyncExitStack() as stack:
        muxd = await stack.enter_async_context(node.run())
        worker = await muxd.work(VIEW)
        stayed = await muxd.subscribe(NAME)
        cursor = stayed.cursor
        await worker.leave()
        if restart:
            await stack.aclose()
            muxd = await stack.enter_async_context(node.run())
            stayed = await muxd.subscribe(NAME, cursor=cursor)
        if not quiet:
            put(node.cluster, "y")
        await muxd.work(replace(VIEW, **other))
        left = await muxd.subscribe(NAME, cursor=cursor)
        assert (len(stayed.resets), len(left.resets)) == (1, 1)

        put(node.cluster, "z")
        await asyncio.sleep(2)
        again = await muxd.subscribe(NAME, cursor=left.cursor)
        assert (changes(left)[-1], again.resets) == ("ADDED a/z", [])
    async with node.run() as muxd:
        await muxd.work(replace(VIEW, **other))
        assert len((await muxd.subscribe(NAME, cursor=cursor)).resets) == 1


@virtual
async def test_another_definition_resets_an_open_watch_although_its_outputs_are_the_same():
    async with Node().run() as muxd:
        worker = await muxd.work(VIEW)
        subscriber = await muxd.subscribe(NAME)
        await worker.leave()
        await muxd.work(replace(VIEW, writable=True))
        assert subscriber.resets == ["rebuilt"]


@pytest.mark.parametrize(("history", "resets"), [(10**6, []), (3000, ["rebuilt"])])
@virtual
async def test_inputs_are_kept_for_a_worker_that_is_away_as_far_as_history_goes(history, resets):
    node = Node(history_bytes=history, source_linger=1)
    async with node.run() as muxd:
        worker = await muxd.work(VIEW)
        subscriber = await muxd.subscribe(NAME)
        await worker.leave()
        await asyncio.sleep(10)
        for name in "abcdefghij":
            revision = put(node.cluster, name)
        await asyncio.sleep(70)
        node.cluster.compact("pods", revision)
        await muxd.work(VIEW)
        await asyncio.sleep(1)
        assert (subscriber.resets, len(await listed(muxd))) == (resets, 11)


@virtual
async def test_a_view_that_expires_while_its_returned_worker_builds_is_built_afresh():
    async with Node(max_stale=30).run() as muxd:
        await (await muxd.work(VIEW)).leave()
        await asyncio.sleep(29)
        worker = muxd.register(replace(VIEW, build=lambda *it: pause() or build(*it)))
        pause = worker.answering.clear
        await asyncio.sleep(2)
        assert not muxd.source(NAME).serving
        pause = worker.answering.set
        worker.answering.set()
        await asyncio.sleep(2)
        assert (worker.news[-1], await listed(muxd)) == ("live served", ["a/x"])


@virtual
async def test_a_replay_goes_back_only_so_many_changes(monkeypatch):
    monkeypatch.setattr(course, "MOST_REPLAYED", 2)
    node, built = Node(), []
    cursors = await node.cursors("abcde")
    async with node.run() as muxd:
        await muxd.work(replace(VIEW, build=lambda *args: built.append(1) or build(*args)))
        near, far = [await muxd.subscribe(NAME, cursor=cursors[i]) for i in (3, 1)]
    assert (near.events, far.resets, len(built)) == (["ADDED a/d", "ADDED a/e"], ["expired"], 6)


@virtual
async def test_a_replay_that_takes_too_long_makes_way_for_one_from_where_the_view_stood():
    async def dawdle(worker):
        while True:
            worker.answering.clear()
            await asyncio.sleep(2)
            worker.answering.set()
            await asyncio.sleep(0)

    node = Node()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("muxd.views.build.GROUP_JOBS", 1)
        patch.setattr("muxd.views.build._GROUPS_AHEAD", 1)
        cursors = await node.cursors("y" + "xy" * 40)
        async with node.run(stall_after=100) as muxd:
            worker = muxd.register(VIEW)
            muxd.tasks.spawn(dawdle(worker), "a slow worker")
            await asyncio.sleep(50)
            assert worker.news[-2:] == ["built", "live served"]
            near, far = [await muxd.subscribe(NAME, cursor=cursors[i]) for i in (-1, 0)]
    assert (near.resets, far.resets) == ([], ["expired"])


@virtual
async def test_offline_it_is_built_from_the_stored_inputs_and_old_cursors_resume():
    node = Node()
    cursors = await node.cursors("ab")
    async with node.run() as muxd:
        await muxd.work(VIEW)
        await asyncio.sleep(70)  # For bookmarks, since it will not be able to ask about a doubt.
    node.api.down_until = now() + 100
    async with node.run() as muxd:
        await muxd.work(VIEW)
        subscriber = await muxd.subscribe(NAME, cursor=cursors[1])
        assert (changes(subscriber), subscriber.resets) == (["ADDED a/b"], [])


@pytest.mark.parametrize(("compacted", "resets"), [(False, []), (True, ["expired"])])
@virtual
async def test_secrets_that_are_not_stored_are_backfilled_if_they_can_be(compacted, resets):
    node = Node(state_secrets=False)
    node.cluster.put("secrets", "a/s", k="1")
    cursors = await node.cursors("ab")
    revision = node.cluster.delete("secrets", "a/s")
    if compacted:
        node.cluster.compact("pods", revision)
    async with node.run() as muxd:
        await muxd.work(VIEW)
        subscriber = await muxd.subscribe(NAME, cursor=cursors[1])
    assert subscriber.resets == resets
    assert compacted or subscriber.events == ["ADDED a/b", *(f"MODIFIED a/{n}" for n in "abx")]


@virtual
async def test_not_even_a_digest_of_what_secrets_went_into_is_stored_without_the_flag():
    def digest(muxd):
        return Memory(muxd.session.facts, secrets=True).recall(NAME).outputs

    node = Node()
    await node.cursors("a", state_secrets=True)
    stored = node.disk.read().facts["view", NAME]
    async with node.run(state_secrets=True) as muxd:
        assert str(known := digest(muxd)).encode() in stored
    for work in False, True:
        async with node.run(state_secrets=False) as muxd:
            if work:
                await muxd.work(VIEW)
        assert str(known).encode() not in node.disk.read().facts["view", NAME]


@virtual
async def test_a_stored_view_is_unavailable_and_not_unknown_until_it_is_removed():
    node = Node(max_stale=100)
    await node.cursors("")
    async with node.run() as muxd:
        with pytest.raises(Unavailable, match="has not been built"):
            await listed(muxd)
        await asyncio.sleep(101)
        with pytest.raises(NotFound):
            await listed(muxd)
    assert ("view", NAME) not in node.disk.read().facts


@virtual
async def test_what_is_stored_of_a_view_is_dropped_if_it_cannot_be_read():
    node = Node()
    async with node.run() as muxd:
        muxd.session.facts.put("view", NAME, b"{}")
    async with node.run() as muxd:
        assert not muxd.views.status()
        await muxd.work(VIEW)


@virtual
async def test_an_abandoned_view_makes_way_for_a_resource_of_its_name(monkeypatch):
    monkeypatch.setattr(registry, "MAX_VIEWS", 1)
    squatter = replace(VIEW, group="a.test", plural="widgets", kind="Widget")
    node = Node(max_stale=100, source_linger=10)
    node.api.installed = False
    async with node.run() as muxd:
        worker = await muxd.work(squatter)
        subscriber = await muxd.subscribe(CUSTOM)
        for _ in range(2):  # Each return starts the count again.
            await worker.leave()
            await asyncio.sleep(90)
            worker = await muxd.work(squatter)
        await worker.leave()
        await asyncio.sleep(99)
        assert (len(muxd.views.status()), subscriber.resets) == (1, [])

        await asyncio.sleep(15)
        assert (muxd.views.status(), muxd.hub.views(), muxd.hub.drivers()) == ([], [], [])
        assert subscriber.resets == ["stale"]
        with pytest.raises(Unavailable, match="removed after 100s without a worker"):
            subscriber.task.result()

        node.api.installed = True
        node.cluster.put(CUSTOM, "a/real")
        await asyncio.sleep(60)
        assert await listed(muxd, CUSTOM) == ["a/real"]
        await muxd.work(VIEW)


@virtual
async def test_a_worker_that_leaves_inside_a_revision_loses_none_of_it(monkeypatch):
    async with Node().run() as muxd:
        worker, client = await muxd.work(VIEW), Client(random.Random(0))
        muxd.tasks.spawn(client.follow(muxd), "client")
        await asyncio.sleep(1)
        source, names = muxd.source(NAME), "abcdefghijklmnopqrstuvw"
        apply = source.apply
        monkeypatch.setattr(source, "apply", lambda *args: (apply(*args), worker.task.cancel()))
        asyncio.get_running_loop().cost = 0.001  # So that each change has a slice of its own.
        put(muxd.cluster, "many", names)
        await asyncio.wait([worker.task])
        asyncio.get_running_loop().cost = 0
        await muxd.work(VIEW)
        await asyncio.sleep(1)
        assert (len(client.runs[0][1]), client.resets) == (len(names), [])
