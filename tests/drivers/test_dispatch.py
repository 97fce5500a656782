"""Rounds of wake-ups, on a clock that each of them moves on."""

import asyncio
import time

from muxd.aio.dispatch import Audience
from muxd.aio.slices import Dispatcher
from muxd.aio.tasks import now
from tests.simulation.clock import virtual


class Member:
    def __init__(self, name, woken, action=lambda: None):
        self.name, self.woken, self.action = name, woken, action

    def wake(self):
        asyncio.get_running_loop()._now += 0.0005
        self.woken.append(self.name)
        self.action()


def audience(dispatcher, names, woken, action=lambda: None, key=None):
    made = Audience(dispatcher, dispatcher.share(key or object(), "a test"))
    made.members.update(dict.fromkeys(Member(name, woken, action) for name in names))
    return made


@virtual
async def test_all_audiences_together_give_way_every_two_milliseconds():
    dispatcher, woken, longest = Dispatcher(), [], 0
    for i in range(200):
        audience(dispatcher, [i], woken).mark()
    while len(woken) < 200:
        before = now()
        await asyncio.sleep(0)
        longest = max(longest, now() - before)
    assert woken == list(range(200))
    assert 0.002 <= longest < 0.003


@virtual
async def test_a_crowd_does_not_keep_a_bystander_waiting():
    dispatcher, woken = Dispatcher(), []
    audience(dispatcher, range(1000), woken).mark()
    audience(dispatcher, ["bystander"], woken).mark()
    await asyncio.sleep(1)
    assert (woken.index("bystander"), len(woken)) in ((4, 1001), (5, 1001))


@virtual
async def test_one_callers_many_audiences_take_one_turn():
    dispatcher, woken = Dispatcher(), []
    for i in range(1000):
        audience(dispatcher, [i], woken, key="rude").mark()
    audience(dispatcher, ["bystander"], woken).mark()
    await asyncio.sleep(1)
    assert (woken.index("bystander"), len(woken)) in ((4, 1001), (5, 1001))


@virtual
async def test_marks_during_a_round_bring_one_more_at_once():
    woken, times = [], []
    crowd = audience(Dispatcher(), range(40), woken, lambda: times.append(now()))
    crowd.mark()
    while len(woken) < 40:
        crowd.mark()
        await asyncio.sleep(0)
    await asyncio.sleep(1)
    assert woken == [*range(40), *range(40)]
    assert times[40] - times[39] < 0.001


def toil(done, name, units, seconds=0.0005):
    for _ in range(units):
        asyncio.get_running_loop()._now += seconds
        done.append(name)
        yield


@virtual
async def test_callers_share_bulk_work_equally_however_many_requests_they_make():
    dispatcher, done = Dispatcher(), []
    rude, other = dispatcher.share("rude", ""), dispatcher.share("other", "")
    works = [rude.run(toil(done, "rude", 100)) for _ in range(64)]
    await asyncio.gather(*works, other.run(toil(done, "other", 400)))
    meanwhile = done[65 : len(done) - done[::-1].index("other")]
    assert 0.9 < meanwhile.count("rude") / meanwhile.count("other") < 1.1


@virtual
async def test_live_work_goes_first_and_leaves_bulk_work_a_fifth():
    dispatcher, done = Dispatcher(), []
    audience(dispatcher, ["live"] * 2000, done).mark()
    await dispatcher.share("bulk", "").run(toil(done, "bulk", 400))
    assert 0.15 < done.count("bulk") / len(done) < 0.25


@virtual
async def test_a_live_task_with_much_to_do_does_not_starve_another():
    dispatcher, done = Dispatcher(), []

    async def hurrying(name, units):
        for _ in toil(done, name, units):
            await dispatcher.share(name, "").hurry()

    await asyncio.gather(hurrying("hog", 1000), hurrying("other", 3))
    assert done[:30].count("other") == 3


@virtual
async def test_a_long_step_is_logged_with_its_caller(caplog, monkeypatch):
    monkeypatch.setattr(time, "thread_time", now)
    dispatcher = Dispatcher()
    await dispatcher.share(1, "alice").run(toil([], "", 1000))
    await asyncio.sleep(1)
    await (bob := dispatcher.share(2, "bob")).pause()
    await bob.run(toil([], "", 1, seconds=0.3))
    await asyncio.sleep(1)
    assert caplog.messages == ["everyone waited 0.3 s for one step of bob"]


@virtual
async def test_neither_an_error_nor_a_departure_leaves_others_asleep():
    woken, errors = [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, c: errors.append(c["exception"]))
    few = audience(Dispatcher(), "abcd", woken)
    a, b, c, _ = few.members
    a.action, b.action = lambda: 1 / 0, lambda: few.members.pop(c)
    few.mark()
    await asyncio.sleep(1)
    assert (woken, [type(error) for error in errors]) == (["a", "b", "d"], [ZeroDivisionError])
