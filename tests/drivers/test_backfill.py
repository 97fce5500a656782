"""What a backfill costs upstream, who is served first, and who is reset when."""

import asyncio
import contextlib
from itertools import pairwise

import pytest

from muxd.aio.tasks import now
from muxd.api.request import Selection
from muxd.config import SourceConfig
from muxd.core.backfill import Backfiller
from muxd.core.budget import Costs
from tests.drivers.rig import Rig
from tests.harness.wait import until
from tests.simulation.clock import virtual
from tests.simulation.history import Cluster
from tests.simulation.server import ApiServer


async def cursor_before_a_write(api):
    async with Rig(api) as first:
        cursor = (await first.subscribe("pods")).cursor
    api.cluster.put("pods", "a/x")
    api.cluster.put("leases", "a/x")
    return cursor


@virtual
async def test_one_backfill_serves_everyone_who_resumes():
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        resumed = await asyncio.gather(*(muxd.subscribe("pods", cursor=cursor) for _ in range(20)))
        await asyncio.sleep(2)
        assert {tuple(subscriber.events) for subscriber in resumed} == {("ADDED a/x",)}
        assert len(muxd.times("exact list")) == 1


@virtual
async def test_a_crowd_that_arrives_one_by_one_is_not_gone_through_each_time(monkeypatch):
    cursor, visits, wanted = await cursor_before_a_write(api := ApiServer()), [], Backfiller._wanted
    monkeypatch.setattr(
        Backfiller, "_wanted", lambda it: visits.append(found := wanted(it)) or found
    )
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        arriving = []
        for _ in range(1000):
            arriving.append(asyncio.ensure_future(muxd.subscribe("pods", cursor=cursor)))
            await asyncio.sleep(0.0002)
        resumed = await asyncio.gather(*arriving)
        await until(lambda: all(subscriber.events == ["ADDED a/x"] for subscriber in resumed))
    assert max(map(len, visits)) == 1000
    assert sum(map(len, visits)) < 50 * 1000


@virtual
async def test_a_backfill_that_hangs_ends_in_a_reset_after_eight_seconds():
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        muxd.link.slow["pods"] = now() + 50
        resumed = await muxd.subscribe("pods", cursor=cursor)
        await asyncio.sleep(6)
        assert resumed.resets == []
        await asyncio.sleep(2)
        assert resumed.resets == ["expired"]


@virtual
async def test_resuming_from_ever_older_revisions_is_paced():
    api, cursors = ApiServer(), []
    for _ in range(6):
        cursors.append(await cursor_before_a_write(api))
    for i in range(3):
        api.cluster.put("pods", f"b/{i}")
    async with Rig(api, costs=Costs(per_object=1)) as muxd:
        for cursor in reversed(cursors):
            resumed = await muxd.subscribe("pods", cursor=cursor)
            while "ADDED b/2" not in resumed.events:
                await asyncio.sleep(0.1)
        lists = muxd.times("exact list")
        assert len(lists) == 6
        assert min(b - a for a, b in pairwise(lists)) > 3.9


@virtual
async def test_a_backfills_copy_counts_towards_the_memory_limit():
    api = ApiServer(Cluster(padding=1000))
    api.cluster.put("pods", "a/x", "a/y")
    cursor = await cursor_before_a_write(api)
    async with Rig(api, max_store_bytes=3000) as muxd:
        resumed = await resume(muxd, [cursor])
        await answered(resumed, 2)
        assert (resumed[0].resets, len(muxd.times("exact list"))) == (["expired"], 1)


async def cursors_before_writes(api, count):
    """Of pods, oldest first. The one at i has yet to see a/i and all after it."""
    async with Rig(api) as first:
        subscriber, cursors = await first.subscribe("pods"), []
        for i in range(count):
            cursors.append(subscriber.cursor)
            api.cluster.put("leases", "a/x")
            api.cluster.put("pods", f"a/{i}")
            await until(lambda: subscriber.cursor != cursors[-1])
    api.cluster.put("leases", "a/x")
    return cursors


def much_later(cluster):
    cluster.stride = lambda: 100_000
    cluster.put("leases", "a/x")
    cluster.stride = lambda: 1


async def resume(muxd, cursors):
    return await asyncio.gather(*(muxd.subscribe("pods", cursor=cursor) for cursor in cursors))


async def answered(subscribers, seconds=100):
    """Wait until each has had a change or a reset, and return what each has had."""

    def events():
        return [[e for e in s.events if not e.startswith("STATUS")] for s in subscribers]

    await until(lambda: all(events()), seconds)
    await asyncio.sleep(0.5)
    return events()


class SlowLists:
    """Delays each page of an exact list, and keeps count."""

    def __init__(self, muxd, seconds):
        self.namespaces, self.revisions, self.most = [], [], 0
        self._get, self._seconds, self._running = muxd.link.get, seconds, 0
        muxd.link.get = self._slowly

    async def _slowly(self, path, params=None, **options):
        if params and "resourceVersion" in params:
            self.namespaces.append(path.split("/")[-2])
            self.revisions.append(int(params["resourceVersion"]))
        elif not (params and params.get("continue", "").endswith("True")):
            return await self._get(path, params, **options)
        self._running += 1
        self.most = max(self.most, self._running)
        try:
            await asyncio.sleep(self._seconds(path) if callable(self._seconds) else self._seconds)
            return await self._get(path, params, **options)
        finally:
            self._running -= 1


class Narrowed:
    """A source for each of some namespaces, and a cursor of each, the first the oldest."""

    def __init__(self, count):
        self.api, self.names = ApiServer(), tuple(f"n{i}" for i in range(count))
        self._sources = (SourceConfig(resource="secrets", namespaces=self.names),)
        self._cursors = {}

    def muxd(self, **settings):
        return Rig(self.api, sources=self._sources, **settings)

    async def write(self):
        async with self.muxd() as first:
            subscribers = await self.resume(first)
            for name, subscriber in zip(self.names, subscribers, strict=True):
                await until(lambda s=subscriber: s.cursor)
                self.api.cluster.put("secrets", f"{name}/seen")
                await until(lambda s=subscriber: s.events[-1].endswith("/seen"))
                self._cursors[name] = subscriber.cursor
        for name in self.names:
            self.api.cluster.put("secrets", f"{name}/missed")
        self.api.cluster.put("leases", "a/x")
        return self

    async def resume(self, muxd, names=None):
        return await asyncio.gather(
            *(
                muxd.subscribe(Selection("secrets", (name,)), cursor=self._cursors.get(name, ""))
                for name in names or self.names
            )
        )

    @property
    def missed(self):
        return [[f"ADDED {name}/missed"] for name in self.names]


# What it costs.


@virtual
async def test_a_revision_that_is_too_old_costs_no_list():
    cursor = await cursor_before_a_write(api := ApiServer())
    api.cache_start = api.cluster.revision("pods")
    async with Rig(api) as muxd:
        assert (await muxd.subscribe("pods", cursor=cursor)).resets == ["expired"]
        assert muxd.times("exact list") == []


@virtual
async def test_many_revisions_that_are_too_old_are_not_each_tried():
    cursors = await cursors_before_writes(api := ApiServer(), 200)
    api.cache_start = api.cluster.revision("pods")
    async with Rig(api) as muxd:
        resumed = await resume(muxd, cursors)
        await answered(resumed)
        assert {tuple(subscriber.resets) for subscriber in resumed} == {("expired",)}
        assert len(muxd.times("watch")) < 30


@virtual
async def test_a_list_that_is_compacted_leaves_the_watch_for_a_later_revision():
    cursors = await cursors_before_writes(api := ApiServer(), 3)
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        began, lists = now(), SlowLists(muxd, 0)
        resuming = asyncio.create_task(resume(muxd, cursors))
        await until(lambda: len(muxd.link.watches) == 2)
        api.cluster.compact("pods", api.cluster.writes("pods")[0].revision)
        old, *recent = await answered(await resuming)
        assert old[0].startswith("RESET expired")
        assert recent == [["ADDED a/1", "ADDED a/2"], ["ADDED a/2"]]
        assert (len(muxd.times("watch", began)), len(lists.revisions)) == (1, 2)


@virtual
async def test_of_a_gap_that_outgrows_the_history_the_recent_part_is_served():
    cursors = await cursors_before_writes(api := ApiServer(Cluster(padding=1000), page=500), 40)
    async with Rig(api, history_bytes=40_000) as muxd:
        events = await answered(await resume(muxd, cursors))
        assert all(each[0].startswith("RESET expired") for each in events[:25])
        assert events[30:] == [[f"ADDED a/{n}" for n in range(i, 40)] for i in range(30, 40)]
        assert len(muxd.times("exact list")) == 1
        assert muxd.session.cluster.backfills.room.bytes == 0


@virtual
async def test_a_history_that_does_not_lead_to_the_state_is_not_served():
    cursors = await cursors_before_writes(api := ApiServer(), 2)
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        del api.cluster.writes("pods")[0]
        (events,) = await answered(await resume(muxd, cursors[:1]), 3)
        assert events[0].startswith("RESET expired")


@virtual
async def test_two_hundred_sources_wait_for_their_bookmarks_together():
    scene = await Narrowed(200).write()
    async with scene.muxd() as muxd:
        lists = SlowLists(muxd, 0)
        assert await answered(await scene.resume(muxd), 15) == scene.missed
        assert sorted(lists.namespaces) == sorted(scene.names)


# Who is first.


@pytest.mark.parametrize("old_ones", ["are refused", "hang", "can be served"])
@virtual
async def test_a_few_old_cursors_do_not_starve_a_hundred_recent_ones(old_ones):
    api, old = ApiServer(page=500), []
    for _ in range(5):
        old.append(await cursor_before_a_write(api))
    much_later(api.cluster)
    boundary = api.cluster.revision("pods")
    recent = await cursors_before_writes(api, 100)
    api.cache_start = boundary if old_ones == "are refused" else 0
    # After each list, it rests for ten seconds.
    async with Rig(api, costs=Costs(per_object=0.1)) as muxd:
        await muxd.subscribe("pods")
        lists = SlowLists(muxd, lambda _: 99 * (old_ones == "hang" and len(lists.revisions) > 1))
        resumed = await resume(muxd, old + recent)
        expected = [[f"ADDED a/{n}" for n in range(i, 100)] for i in range(100)]
        assert await answered(resumed[5:]) == expected
        assert lists.revisions == [boundary]
        await answered(resumed[:5])
        resets = [] if old_ones == "can be served" else ["expired"]
        assert [subscriber.resets for subscriber in resumed] == [resets] * 5 + [[]] * 100
        assert len(lists.revisions) == (1 if old_ones == "are refused" else 2)


@virtual
async def test_a_long_gap_takes_several_watches_and_gives_way_between_them():
    api = ApiServer(page=500)
    old = await cursor_before_a_write(api)
    for _ in range(6):
        much_later(api.cluster)
        api.cluster.put("pods", "a/x")
    much_later(api.cluster)
    recent = await cursors_before_writes(api, 1)
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        stream, slowest = muxd.link.stream, api.cluster.writes("pods")[-2].revision

        @contextlib.asynccontextmanager
        async def trickle(path, params, **options):
            """An old watch gets through one event before its time is up."""
            async with stream(path, params, **options) as watch:
                if int(params["resourceVersion"]) < slowest:
                    await asyncio.sleep(2.5)
                    reads = [[], (await watch.read())[:1]]
                    watch.read = lambda: asyncio.sleep(0, reads.pop())
                yield watch

        muxd.link.stream = trickle
        slow = await resume(muxd, [old])
        assert await answered(await resume(muxd, recent), 4) == [["ADDED a/0"]]
        assert await answered(slow) == [["ADDED a/x", *["MODIFIED a/x"] * 6, "ADDED a/0"]]


@pytest.mark.parametrize("turns", [1, 3])
@virtual
async def test_turns_to_list_are_few_and_go_to_the_most_recent(turns):
    scene = await Narrowed(12).write()
    async with scene.muxd(max_backfills=turns) as muxd:
        lists = SlowLists(muxd, 2)
        assert await answered(await scene.resume(muxd)) == scene.missed
        assert lists.most == turns
        # The first few found a turn free.
        assert lists.revisions[turns:] == sorted(lists.revisions[turns:], reverse=True)


# Who is reset, and when.


@virtual
async def test_a_waiter_that_joins_a_hanging_backfill_has_its_own_patience():
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        muxd.link.slow["pods"] = now() + 11
        early = await muxd.subscribe("pods", cursor=cursor)
        await asyncio.sleep(5)
        late = await resume(muxd, [cursor])
        assert await answered(late) == [["ADDED a/x"]]
        assert early.resets == ["expired"]
        assert muxd.source("pods").recoverable_after == 0


@virtual
async def test_a_source_that_hangs_gives_up_its_turn_and_resets_no_others():
    scene = await Narrowed(3).write()
    async with scene.muxd(max_backfills=1) as muxd:
        SlowLists(muxd, lambda path: 0 if "/n0/" in path else 99)
        hanging = await scene.resume(muxd, ["n1", "n2"])
        assert await answered(await scene.resume(muxd, ["n0"])) == scene.missed[:1]
        assert [subscriber.resets for subscriber in hanging] == [["expired"]] * 2


@virtual
async def test_a_list_whose_pages_keep_coming_may_take_long():
    api = ApiServer()
    api.cluster.put("pods", *(f"b/{i}" for i in range(15)))
    cursor = await cursor_before_a_write(api)
    async with Rig(api) as muxd:
        SlowLists(muxd, 5)
        assert await answered(await resume(muxd, [cursor])) == [["ADDED a/x"]]
        assert len(muxd.times("exact list")) == 5


@virtual
async def test_waiting_for_the_budget_resets_nobody():
    scene = await Narrowed(5).write()
    async with scene.muxd(proof_rate=0.4) as muxd:
        assert await answered(await scene.resume(muxd)) == scene.missed


@virtual
async def test_nobody_waits_for_more_than_a_minute():
    scene = await Narrowed(12).write()
    async with scene.muxd(max_backfills=1) as muxd:
        SlowLists(muxd, 7)
        events = await answered(await scene.resume(muxd), 61)
        served = [each == missed for each, missed in zip(events, scene.missed, strict=True)]
        assert (sum(served), served[-7:]) == (8, [True] * 7)


@virtual
async def test_a_snapshot_after_a_long_wait_makes_nobody_else_relist():
    api = ApiServer(page=1)
    for resource in ("pods", "secrets"):
        api.cluster.put(resource, "b/x", "b/y")
    async with Rig(api) as first:
        subscriber = await first.subscribe("pods", "secrets")
        cursor = await until(lambda: "SYNCED" in subscriber.events and subscriber.cursor)
    api.cluster.put("leases", "a/x")
    async with Rig(api) as muxd:
        bystanders = [await muxd.subscribe("pods")]
        api.cluster.put("leases", "a/x")
        bystanders.append(await muxd.subscribe("secrets"))
        delays = iter([4, 4])  # Each first page comes, and no second.
        SlowLists(muxd, lambda _: next(delays, 99))
        resumed = await muxd.subscribe("pods", "secrets", cursor=cursor)
        # The watch lags just when the snapshot needs a proof, which is no cause to relist yet.
        await asyncio.sleep(6)
        muxd.link.lagging["pods"] = now() + 9
        api.cluster.put("pods", "a/x")
        await until(lambda: "SYNCED" in resumed.events, 100)
        assert [s.resets for s in (resumed, *bystanders)] == [["expired"], [], []]


@pytest.mark.parametrize(("seconds", "resets"), [(3, []), (30, ["expired"])])
@virtual
async def test_a_failure_is_retried_while_patience_lasts(seconds, resets):
    cursor = await cursor_before_a_write(api := ApiServer())
    async with Rig(api) as muxd:
        await muxd.subscribe("pods")
        muxd.link.refusing["pods"] = 429, now() + seconds
        (resumed,) = await resume(muxd, [cursor])
        await answered([resumed], 12)
        assert resumed.resets == resets
