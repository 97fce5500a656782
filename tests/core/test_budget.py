"""Whose turn it is."""

import math

import pytest

from muxd.core.budget import Budget, Costs, Durations, Ticket


class Clock:
    def __init__(self, rate: float) -> None:
        self.budget, self.now, self.served = Budget(rate), 0.0, {}

    def ask(self, name: str, *payers: str) -> Ticket:
        ticket = Ticket(*payers)
        self.budget.ask(ticket, lambda: self.served.setdefault(name, self.now), self.now)
        return ticket

    def run(self, until: float = math.inf) -> None:
        while (due := self.budget.give_turns(self.now)) < until:
            self.now = due


def test_a_wide_payer_bears_its_own_delay():
    clock = Clock(50)
    for i in range(250):
        clock.ask(f"wide {i}", "wide")
    clock.ask("narrow", "narrow")
    clock.run()
    assert clock.served["narrow"] <= 2 / 50
    assert clock.served["wide 249"] == pytest.approx(250 / 50 - 0.25, abs=0.03)


def test_a_request_that_comes_to_serve_another_leaves_with_that_ones_turn():
    clock = Clock(50)
    tickets = [clock.ask(f"wide {i}", "wide") for i in range(250)]
    clock.budget.bill(tickets[-1], ["narrow"])
    clock.run()
    assert clock.served["wide 249"] <= 2 / 50
    assert len(clock.served) == 250


@pytest.mark.parametrize(("size", "seconds", "turns"), [(10 << 20, 0, 40), (0, 1, 4), (0, 60, 8)])
def test_bytes_and_time_are_paid_for_by_whoever_asked(size, seconds, turns):
    clock = Clock(1)
    clock.budget.spent(clock.ask("first", "greedy"), size, -seconds, 0)
    clock.ask("second", "greedy")
    clock.ask("bystander", "bystander")
    clock.run()
    assert clock.served["bystander"] <= 2
    assert clock.served["second"] == pytest.approx(turns + 2, abs=0.3)


def test_a_request_that_is_given_up_costs_nothing():
    clock = Clock(1)
    clock.ask("first", "a")
    clock.budget.withdraw(clock.ask("second", "a").turn)
    clock.ask("third", "a")
    clock.run()
    assert clock.served == {"first": 0, "third": 0.75}


def test_the_pace_follows_objects_bytes_and_only_plausible_durations():
    interval = Costs().interval
    assert interval(10, 10_000, 0.004) == interval(10, 10_000, 5) == 0.1
    assert interval(2000, 0) == pytest.approx(0.52)
    assert interval(200, 50_000_000) == pytest.approx(0.5)
    assert interval(200, 50_000_000, 0.2) == pytest.approx(2.8)


def test_the_first_list_sets_the_pace_and_later_one_slow_answer_does_not():
    durations = Durations()
    assert durations.usual(0) == 0
    durations.add(2, 1)
    assert durations.usual(1) == 2
    durations.add(0.1, 2)
    durations.add(3, 3)
    assert durations.usual(3) == 0.1
