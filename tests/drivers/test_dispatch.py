"""Rounds of wake-ups, on a clock that each of them moves on."""

import asyncio

from muxd.aio.dispatch import Audience, Dispatcher
from muxd.aio.tasks import now
from tests.simulation.clock import virtual


class Member:
    def __init__(self, name, woken, action=lambda: None):
        self.name, self.woken, self.action = name, woken, action

    def wake(self):
        asyncio.get_running_loop()._now += 0.0005
        self.woken.append(self.name)
        self.action()


def audience(dispatcher, names, woken, action=lambda: None):
    made = Audience(dispatcher)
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
async def test_marks_during_a_round_bring_one_more_after_a_rest():
    woken, times = [], []
    crowd = audience(Dispatcher(), range(40), woken, lambda: times.append(now()))
    crowd.mark()
    while len(woken) < 40:
        await asyncio.sleep(0)
        crowd.mark()
    await asyncio.sleep(1)
    assert woken == [*range(40), *range(40)]
    assert 0.055 < times[40] - times[39] < 0.065  # Three times as long as the round took.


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
