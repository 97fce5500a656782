"""Each property must be able to fail, and the blind spot must excuse nothing but itself."""

import pytest
from msgspec.structs import replace

from tests.robustness import faults, report
from tests.robustness.checker import check
from tests.robustness.evidence import (
    CALM,
    ORDINALS,
    VIEW,
    WIDGETS,
    Arrival,
    Change,
    Delivery,
    Evidence,
    Fault,
    History,
    Listing,
    Load,
    Round,
    Start,
    State,
    Subscription,
)
from tests.robustness.uses import Use


def state(uid, revision, team="red"):
    return State(uid, revision, {"team": team}, digest=revision)


def output(uid, revision, ordinal):
    return state(uid, (revision + 1) * ORDINALS - 2 + ordinal)


def change(revision, resource, name, before, after):
    return Change(revision, resource, f"shop/{name}", before, after)


FIRST = change(2, "configmaps", "c", None, state("c", 2))
BORN = change(11, WIDGETS, "w", None, state("w", 11))
EDIT = change(12, "configmaps", "c", FIRST.after, state("c", 12))
DIED = change(13, WIDGETS, "w", BORN.after, None)
BLUE = change(14, "configmaps", "c", EDIT.after, state("c", 14, "blue"))
NEXT = change(15, WIDGETS, "x", None, state("x", 15))
BACK, FRONT = (
    change(new.revision, VIEW, new.uid, None, new)
    for new in (output("back", 12, 0), output("front", 12, 1))
)
LATER = change(output("back", 14, 1).revision, VIEW, "back", BACK.after, output("back", 14, 1))
TRUTH = [FIRST, BORN, EDIT, BACK, FRONT, DIED, BLUE, LATER, NEXT]

BOTH = Subscription("python", ("configmaps", WIDGETS))
RED = replace(BOTH, labels={"team": "red"})
ONE = replace(BOTH, resources=(WIDGETS,))
APPS = Subscription("go", (VIEW,))
BLIND = Listing(1, "a", WIDGETS, stream=10, revision=14)


def event(change, **differences):
    kind = "DELETED" if not change.after else "MODIFIED" if change.before else "ADDED"
    shown = change.after or replace(change.before, revision=change.revision)
    delivery = Delivery(1, kind, change.resource, change.revision, change.key, shown, change.before)
    return replace(delivery, **differences)


def note(kind, revision=0, **details):
    return Delivery(1, kind, revision=revision, **details)


def snapshot(revision, *changes):
    objects = [event(c, type="ADDED", previous=None, in_snapshot=True) for c in changes]
    return [*objects, note("SYNCED", revision)]


START = snapshot(10, FIRST)
ALL = [*START, *map(event, (BORN, EDIT, DIED, BLUE, NEXT))]
LEFT = event(BLUE, type="DELETED", state=replace(EDIT.after, revision=14), left_selector=True)
RESUME = note("RESUME")
VIEW_START = snapshot(11 * ORDINALS - 1)
RESTARTED = {"starts": [Start(0, "a", "muxd")], "loads": [Load(0.5, "a", WIDGETS, 20)]}


def evidence(deliveries, subscription=BOTH, *, mode="all", faults=(), marks=None, **rest):
    marks = marks or dict.fromkeys(subscription.resources, 0)
    return Evidence(
        seed=7,
        mode=mode,
        revision=20,
        truth=TRUTH,
        histories=[History(subscription, deliveries)],
        rounds=[Round([*faults], 0, 2, marks)],
        **rest,
    )


def broken(*args, **options):
    return [violation.property for violation in check(evidence(*args, **options)).violations]


def test_a_true_history_passes_and_is_counted():
    verdict = check(evidence([*ALL, RESUME, note("BOOKMARK", 20)]))
    assert (verdict.violations, verdict.checked, verdict.excused, verdict.resumes) == ([], 8, 0, 1)


def test_leaving_a_selector_is_a_deletion():
    assert broken([*ALL[:-2], LEFT], RED) == []
    assert broken([*ALL[:-2], replace(LEFT, left_selector=False)], RED) == ["is-create"]


@pytest.mark.parametrize(
    ("name", "subscription", "deliveries"),
    [
        ("filter", RED, ALL),
        ("filter", replace(BOTH, namespace="sho"), START),
        ("filter", replace(BOTH, resources=("configmaps",)), ALL),
        ("ordered", BOTH, [*snapshot(12, EDIT, BORN), event(DIED), event(EDIT)]),
        ("unique", BOTH, [*ALL, event(NEXT)]),
        ("unique", BOTH, [*ALL, RESUME, event(BLUE)]),
        ("atomic", APPS, [*VIEW_START, event(BACK), event(LATER)]),
        ("bookmarkable", BOTH, [*START, note("BOOKMARK", 11)]),
        ("bookmarkable", BOTH, [*ALL, note("BOOKMARK", 14)]),
        ("bookmarkable", BOTH, [*ALL, note("BOOKMARK", 21)]),
        ("bookmarkable", BOTH, [*snapshot(11, FIRST, BORN), event(BORN)]),
        ("resumable", BOTH, [*START, RESUME, event(EDIT)]),
        ("is-create", BOTH, [*START, event(BORN, type="MODIFIED")]),
        ("reliable", BOTH, [*START, event(EDIT)]),
        ("reliable", BOTH, [*ALL, event(NEXT, revision=16)]),
        ("reliable", BOTH, [*START, event(BORN, state=replace(BORN.after, digest=0))]),
        ("previous", BOTH, [*START, event(BORN), event(EDIT, previous=EDIT.after)]),
        ("previous", BOTH, [*START, event(BORN), event(EDIT, previous=None)]),
        ("snapshot", BOTH, snapshot(10)),
        ("snapshot", BOTH, snapshot(10, FIRST, BORN)),
        ("snapshot", BOTH, snapshot(10, FIRST, FIRST)),
        ("snapshot", BOTH, snapshot(11, EDIT, BORN)),
        ("snapshot", BOTH, snapshot(21, BLUE, NEXT)),
        ("snapshot", BOTH, [*START, *START]),
        ("snapshot", BOTH, [START[0], event(BORN)]),
        ("snapshot", BOTH, [*ALL, RESUME, note("RESET", reason="expired"), *START]),
        ("live", BOTH, [*START, note("ERROR")]),
        ("live", BOTH, START[:1]),
    ],
)
def test_it_reports(name, subscription, deliveries):
    assert broken(deliveries, subscription, **RESTARTED) == [name]


def test_a_client_must_reach_the_last_write():
    marks = {"configmaps": 14, WIDGETS: 15}
    assert broken(ALL, marks=marks) == []
    assert broken(ALL[:-1], marks=marks) == ["live"]


def test_per_source_order_compares_only_within_a_resource():
    synced = [note("SYNCED", 10, resource=resource) for resource in BOTH.resources]
    deliveries = [START[0], *synced, event(EDIT), event(BORN)]
    assert broken(deliveries, replace(BOTH, ordered=False)) == []
    assert broken([*deliveries, event(NEXT)], replace(BOTH, ordered=False)) == ["reliable"]


def test_a_crash_fails_the_run():
    assert broken(ALL, crashes=["muxd a exited"]) == ["crash"]


MISSED = [*START, event(EDIT), event(BLUE)]


@pytest.mark.parametrize(
    ("subscription", "deliveries", "excused"),
    [
        (BOTH, MISSED, 2),
        (BOTH, [*MISSED, note("RESET", reason="late"), *snapshot(15, BLUE, NEXT)], 2),
        (BOTH, [*MISSED, RESUME, event(NEXT)], 2),
        (BOTH, [*START, event(EDIT), RESUME, event(DIED)], 1),
        (BOTH, [*snapshot(12, EDIT), event(BLUE)], 2),
        (APPS, [*VIEW_START, event(FRONT), event(LATER)], 1),
    ],
)
def test_the_blind_spot_is_excused_and_counted(subscription, deliveries, excused):
    verdict = check(evidence(deliveries, subscription, listings=[BLIND]))
    assert (verdict.violations, verdict.excused) == ([], excused)
    for mode in "stream", "ledger", "marker":
        assert broken(deliveries, subscription, listings=[BLIND], mode=mode)


def test_a_list_of_one_namespace_matches_whatever_changed_in_others():
    listing = replace(BLIND, revision=15, namespace="shop")
    run = evidence(MISSED, replace(BOTH, namespace="shop"), listings=[listing])
    assert check(run).violations
    run.truth = [*TRUTH[:-1], replace(NEXT, key="shop-eu/x")]
    assert not check(run).violations


@pytest.mark.parametrize(
    ("subscription", "deliveries", "listing"),
    [
        pytest.param(BOTH, MISSED, replace(BLIND, stream=11), id="the watch had shown it"),
        pytest.param(BOTH, MISSED, replace(BLIND, revision=12), id="the list showed it"),
        pytest.param(BOTH, MISSED, replace(BLIND, revision=15), id="the list did not match"),
        pytest.param(replace(BOTH, replicas=("b",)), MISSED, BLIND, id="another replica"),
        pytest.param(BOTH, MISSED, replace(BLIND, namespace="shop"), id="a narrower list"),
        pytest.param(BOTH, MISSED, replace(BLIND, name="w"), id="a list of one name"),
        pytest.param(ONE, [*snapshot(10), note("BOOKMARK", 14)], BLIND, id="one source"),
        pytest.param(ONE, snapshot(12), BLIND, id="one source's snapshot"),
        pytest.param(BOTH, [*ALL[:4], RESUME, event(BLUE)], BLIND, id="the client holds it"),
        pytest.param(BOTH, [*MISSED, event(NEXT)], BLIND, id="no reset follows"),
        pytest.param(BOTH, [*START, event(BLUE)], BLIND, id="another object"),
        pytest.param(APPS, [*VIEW_START, note("BOOKMARK", LATER.revision)], BLIND, id="afterwards"),
    ],
)
def test_nothing_else_is_excused(subscription, deliveries, listing):
    assert broken(deliveries, subscription, listings=[listing])


@pytest.mark.parametrize(
    ("wire", "properties"),
    [
        pytest.param({}, [], id="nothing else proved it"),
        pytest.param({"bookmarks": [Arrival(1.5, "a", WIDGETS, 10, 1)]}, [], id="not in time"),
        pytest.param({"bookmarks": [Arrival(0.5, "a", WIDGETS, 10, 1)]}, ["used"], id="a bookmark"),
        pytest.param({"arrivals": [Arrival(0.5, "a", WIDGETS, 11, 1)]}, ["used"], id="an event"),
    ],
)
def test_a_modes_own_proof_must_release_some_changes(wire, properties):
    """Revision 10 is foreign."""
    loads = [Load(0, "a", WIDGETS, 9), Load(0, "a", "configmaps", 10)]
    staying = replace(BOTH, replicas=("a",))
    assert broken(ALL, staying, mode="ledger", loads=loads, faults=[CALM], **wire) == properties


@pytest.mark.parametrize(
    ("aided", "changes", "enough"), [(0, 50, True), (60, 600, False), (61, 600, True)]
)
def test_during_faults_only_a_long_run_shows_that_it_was_hardly_used(aided, changes, enough):
    assert Use("a", False, aided, changes).is_enough is enough


def test_a_saved_run_gets_the_same_verdict(tmp_path):
    run = evidence(MISSED, faults=[Fault("cut")])
    report.save(tmp_path / "saved", run, check(run), logs=tmp_path)
    assert check(report.load(tmp_path / "saved")) == check(run)
    text = (tmp_path / "saved" / "report.txt").read_text()
    assert "seed 7" in text
    assert f"reliable: it came before ADDED {WIDGETS} shop/w 11" in text
    assert text.endswith("MODIFIED configmaps shop/c 12\n")


def test_a_seed_decides_the_faults_and_every_kind_comes():
    count = len(faults.KINDS)
    assert faults.plan(1, count) == faults.plan(1, count) != faults.plan(2, count)
    kinds = [fault.kind for round in faults.plan(1, count) for fault in round]
    assert sorted(kinds) == sorted(faults.KINDS)
