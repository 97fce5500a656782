"""A gap or a store excuses only what the docs say, and explains fewer resets than a relist."""

import pytest
from msgspec.structs import replace

from tests.robustness import test_checker as told
from tests.robustness.checker import check
from tests.robustness.evidence import (
    ORDINALS,
    RESOURCES,
    WIDGETS,
    Change,
    Delivery,
    Fault,
    Gone,
    Listing,
    Load,
    Opened,
    Start,
    State,
)
from tests.robustness.losses import Losses
from tests.robustness.resets import unexplained
from tests.robustness.test_checker import BLUE, BORN, DIED, EDIT, NEXT, ONE, RESUME, event, note
from tests.robustness.test_resets import (
    APPS,
    HTTP,
    STAYING,
    built,
    evidence,
    reset,
    resume,
    whole,
)


def crossing(after, through, resource=WIDGETS, replica="a"):
    return {
        "gone": [Gone(0.1, replica, resource, after, True, through)],
        "loads": [Load(0.2, replica, resource, through, exact=True)],
        "opened": [Opened(0.3, replica, resource, through)],
    }


GAP = crossing(10, 14)
MISSED = [*told.snapshot(10), event(NEXT)]


@pytest.mark.parametrize(
    ("subscription", "deliveries", "bridged"),
    [
        (ONE, MISSED, 2),
        (told.BOTH, [*told.MISSED, event(NEXT)], 2),
        (told.BOTH, [*told.START, event(EDIT), RESUME, event(DIED)], 1),
        (told.BOTH, [*told.snapshot(12, EDIT), event(BLUE)], 2),
        (told.APPS, [*told.VIEW_START, event(told.FRONT), event(told.LATER)], 1),
    ],
)
def test_a_stay_inside_a_gap_is_excused_and_counted(subscription, deliveries, bridged):
    verdict = check(told.evidence(deliveries, subscription, **GAP))
    assert (verdict.violations, verdict.bridged, verdict.excused) == ([], bridged, 0)
    assert verdict.gaps == 1
    for mode in "stream", "ledger", "marker":
        assert told.broken(deliveries, subscription, mode=mode, **GAP)


def test_a_stay_in_a_selection_need_not_be_a_whole_life():
    red = told.change(16, "configmaps", "c", BLUE.after, told.state("c", 16))
    blue = replace(ONE, resources=("configmaps",), labels={"team": "blue"})
    wire = crossing(13, 17, "configmaps")
    for subscription, deliveries, properties in [
        (blue, told.snapshot(13), []),
        (replace(blue, labels={}), told.snapshot(13, EDIT), ["bookmarkable"]),
        (replace(blue, labels={"team": "red"}), told.snapshot(13, EDIT), ["bookmarkable"]),
    ]:
        run = told.evidence([*deliveries, note("BOOKMARK", 17)], subscription, **wire)
        run.truth = [*told.TRUTH, red]
        assert [violation.property for violation in check(run).violations] == properties


@pytest.mark.parametrize(
    ("subscription", "deliveries", "wire"),
    [
        pytest.param(ONE, MISSED, crossing(11, 14), id="it came before the gap"),
        pytest.param(ONE, MISSED, crossing(10, 12), id="it went after the gap"),
        pytest.param(ONE, MISSED, crossing(10, 14, "secrets"), id="another resource"),
        pytest.param(replace(ONE, replicas=("b",)), MISSED, GAP, id="another replica"),
        pytest.param(ONE, MISSED, GAP | {"opened": []}, id="it was not crossed"),
        pytest.param(ONE, MISSED, GAP | {"loads": []}, id="it was not listed"),
        pytest.param(ONE, MISSED, GAP | {"gone": crossing(10, 0)["gone"]}, id="no end was named"),
        pytest.param(ONE, [*MISSED[:1], event(BORN), RESUME, event(NEXT)], GAP, id="it is held"),
        pytest.param(ONE, [*MISSED[:1], note("BOOKMARK", 15)], crossing(10, 15), id="a difference"),
        pytest.param(
            told.APPS, [*told.VIEW_START, note("BOOKMARK", 15 * ORDINALS - 1)], GAP, id="afterwards"
        ),
    ],
)
def test_a_gap_excuses_nothing_else(subscription, deliveries, wire):
    assert told.broken(deliveries, subscription, **wire)


RED = State("uid", 12, {"team": "red"}, 0)
CREATED = [Change(12, "secrets", "shop/s", None, RED)]
FLEETING = [*CREATED, Change(16, "secrets", "shop/s", RED, None)]
REFUSAL = Gone(110, "a", "secrets", 10, True, 20)
CROSSED = [REFUSAL, Load(110.1, "a", "secrets", 20, exact=True), Opened(110.2, "a", "secrets", 20)]
FRESH = Load(110.5, "a", "secrets", 21)


def run_of(deliveries, wire, subscription=STAYING, truth=(), *, fault="gap", **options):
    run = evidence(deliveries, wire, subscription, fault=fault, **options)
    run.truth, run.stored = [*truth], RESOURCES
    return run


def is_explained(run):
    return not list(unexplained(run.histories[0], Losses(run, [])))


@pytest.mark.parametrize(
    ("selection", "truth", "mode", "explained"),
    [
        ({}, CREATED, "all", True),
        ({"labels": {"team": "red"}, "namespace": "shop"}, CREATED, "all", True),
        ({"labels": {"team": "blue"}}, CREATED, "all", False),
        ({"namespace": "shop-eu"}, CREATED, "all", False),
        ({}, [], "all", False),
        ({}, FLEETING, "all", False),
        ({}, [], "ledger", False),
        ({"labels": {"team": "blue"}}, CREATED, "ledger", False),
        ({"labels": {"team": "blue"}}, FLEETING, "ledger", True),
        ({"namespace": "shop-eu"}, FLEETING, "ledger", False),
    ],
)
@pytest.mark.parametrize(("client", "reason"), [(STAYING, "relisted"), (HTTP, "")])
def test_a_gap_resets_only_those_it_concerns(selection, truth, mode, explained, client, reason):
    run = run_of(reset(111, reason, 20), CROSSED, replace(client, **selection), truth, mode=mode)
    assert is_explained(run) is explained


@pytest.mark.parametrize(("place", "explained"), [(19, True), (20, False)])
@pytest.mark.parametrize("time", [111, 211])
def test_it_resets_those_before_its_end_in_any_round(place, time, explained):
    deliveries = [Delivery(105, "BOOKMARK", revision=place), *reset(time, "relisted", 20)]
    assert is_explained(run_of(deliveries, CROSSED, truth=CREATED)) is explained


@pytest.mark.parametrize(("truth", "explained"), [(CREATED, True), (FLEETING, False)])
def test_a_view_is_rebuilt_only_for_a_difference(truth, explained):
    run = run_of(reset(112, "rebuilt", whole(20)), [*CROSSED, built(111, 20)], APPS, truth)
    assert is_explained(run) is explained


@pytest.mark.parametrize(
    ("place", "listed", "explained"),
    [(13, [13], True), (13, [], False), (11, [11], False), (17, [17], False), (17, [13], False)],
)
def test_a_place_inside_expires_only_if_a_list_there_differs(place, listed, explained):
    deliveries = [Delivery(105, "BOOKMARK", revision=place), resume(111)]
    run = run_of([*deliveries, *reset(113, "expired", 20)], CROSSED, truth=FLEETING)
    run.listings = [Listing(112, "a", "secrets", 20, revision) for revision in listed]
    assert is_explained(run) is explained


@pytest.mark.parametrize(
    ("wire", "mode", "explained"),
    [
        pytest.param([REFUSAL], "all", False, id="it did not try"),
        pytest.param([REFUSAL], "stream", True, id="it may not trust a list"),
        pytest.param(
            [REFUSAL, Gone(110.1, "a", "secrets", 20, False)], "all", True, id="compacted"
        ),
        pytest.param(CROSSED[:2], "ledger", True, id="the ledger did not vouch"),
        pytest.param(CROSSED, "ledger", False, id="it had crossed"),
        pytest.param(
            [*CROSSED, Gone(110.3, "a", "secrets", 20, True, 21)], "all", True, id="twice"
        ),
    ],
)
def test_a_gap_is_a_cause_to_relist_only_if_it_cannot_be_crossed(wire, mode, explained):
    assert is_explained(run_of(reset(111, "relisted", 21), [*wire, FRESH], mode=mode)) is explained


RESTORED = [Start(109, "a", "muxd"), Opened(110, "a", "secrets", 10)]


@pytest.mark.parametrize("wire", [RESTORED, [*RESTORED, FRESH]])
def test_a_restart_from_a_store_is_no_loss(wire):
    run = run_of([resume(110), *reset(111, "expired", 21)], wire, fault="kill-stored")
    verdict = check(run)
    assert ([v.property for v in verdict.violations], verdict.restored) == (["resets"], 1)


@pytest.mark.parametrize(("stored", "properties"), [(RESOURCES, ["stored"]), (("events",), [])])
def test_a_replica_must_not_list_what_it_has_stored(stored, properties):
    run = run_of([], [RESTORED[0], FRESH], fault="kill-stored")
    run.stored = stored
    assert [violation.property for violation in check(run).violations] == properties


@pytest.mark.parametrize(("mark", "explained"), [(11, True), (10, False)])
def test_a_store_may_lead_back_to_before_an_earlier_compaction(mark, explained):
    wire = [Start(209, "a", "muxd"), Opened(210, "a", "secrets", 10)]
    wire += [Gone(210.1, "a", "secrets", 10, True), Load(210.2, "a", "secrets", 20)]
    run = run_of(reset(211, "relisted", 20), wire, fault="compact")
    run.rounds[1].marks = {"secrets": mark}
    run.rounds[2].faults = [Fault("rewind-stored")]
    assert is_explained(run) is explained
