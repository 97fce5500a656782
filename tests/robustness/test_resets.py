"""Each reset needs a loss of its own, and each loss a cause that the wire shows."""

import pytest
from msgspec.structs import replace

from tests.robustness.blind_spot import Overlooked
from tests.robustness.checker import check
from tests.robustness.evidence import (
    ORDINALS,
    REPLICAS,
    RESOURCES,
    VIEW,
    WIDGETS,
    Arrival,
    Change,
    Delivery,
    Evidence,
    Fault,
    Gone,
    History,
    Listing,
    Load,
    Opened,
    Round,
    Silence,
    Start,
    State,
    Subscription,
)
from tests.robustness.losses import Losses
from tests.robustness.overflow import ENOUGH_BYTES
from tests.robustness.resets import unexplained

STAYING = Subscription("python", ("secrets",), ("a",))
MOVING = replace(STAYING, replicas=REPLICAS)
HTTP = replace(MOVING, client="http")
EVENTS = replace(STAYING, resources=("events",))
APPS = replace(STAYING, resources=(VIEW,))


def whole(revision):
    return (revision + 1) * ORDINALS - 1


def synced(time, revision):
    return Delivery(time, "SYNCED", revision=revision)


def resume(time):
    return Delivery(time, "RESUME")


def reset(time, reason, revision):
    return [Delivery(time, "RESET", reason=reason), synced(time + 0.1, revision)]


def relist(time, revision, replica="a", resource="secrets"):
    return [Gone(time, replica, resource, 10, True), Load(time + 0.1, replica, resource, revision)]


def built(time, revision):
    return Load(time, "a", VIEW, whole(revision))


def evidence(deliveries, wire=(), subscription=STAYING, *, fault="compact", mode="all", also=()):
    """Everything starts at revision 10. One round lasts from 100 to 200, and a calm one follows."""
    wire = [
        *(Start(0, replica, process) for replica in REPLICAS for process in ("muxd", "worker")),
        *(Load(1, replica, resource, 10) for replica in REPLICAS for resource in RESOURCES),
        built(2, 10),
        *wire,
    ]
    fields = {
        "loads": Load,
        "gone": Gone,
        "opened": Opened,
        "starts": Start,
        "arrivals": Arrival,
        "silences": Silence,
    }
    first = synced(3, whole(10) if subscription.is_view else 10)
    marks = dict.fromkeys((*RESOURCES, VIEW), 0)
    return Evidence(
        seed=1,
        mode=mode,
        revision=99,
        truth=[],
        histories=[History(subscription, [first, *deliveries]), *also],
        rounds=[
            Round([Fault(kind)], 100 * number, 100 * number + 100, marks)
            for number, kind in enumerate(("start", fault, "cut"))
        ],
        **{name: [w for w in wire if isinstance(w, kind)] for name, kind in fields.items()},
    )


def refused(*args, overlooked=(), **options):
    """When each reset came that has no loss."""
    run = evidence(*args, **options)
    history = run.histories[0]
    return [history.deliveries[i].time for i in unexplained(history, Losses(run, overlooked))]


def test_a_reset_without_a_loss_fails_the_run():
    deliveries = reset(111, "relisted", 20)
    assert check(evidence(deliveries, relist(110, 20))).violations == []
    assert [violation.property for violation in check(evidence(deliveries)).violations] == [
        "resets"
    ]


def test_one_loss_explains_one_reset():
    twice = [*reset(111, "relisted", 20), *reset(121, "relisted", 30)]
    assert refused(twice, relist(110, 20)) == [121]
    assert refused(twice, [*relist(110, 20), *relist(120, 30)]) == []


def test_one_cause_explains_one_relist():
    wire = [*relist(110, 20), Load(120, "a", "secrets", 30)]
    assert refused([*reset(111, "relisted", 20), *reset(121, "relisted", 30)], wire) == [121]
    # muxd may never have read the first state.
    assert refused([synced(4, 25), resume(121), *reset(122, "expired", 30)], wire) == []


@pytest.mark.parametrize(
    ("wire", "fault"),
    [
        pytest.param(relist(110, 20, replica="b"), "compact", id="another replica"),
        pytest.param(relist(110, 20, resource="events"), "compact", id="another resource"),
        pytest.param(relist(112, 20), "compact", id="afterwards"),
        pytest.param(relist(90, 20), "compact", id="an earlier round"),
        pytest.param(relist(110, 20), "cut", id="the cluster had forgotten nothing"),
        pytest.param(relist(110, 20)[:1], "compact", id="no relist"),
        pytest.param(relist(110, 20)[1:], "compact", id="no 410"),
        pytest.param([Start(109, "a", "muxd"), relist(110, 20)[1]], "kill-muxd", id="a restart"),
    ],
)
def test_nothing_else_explains_a_relist(wire, fault):
    assert refused(reset(111, "relisted", 20), wire, fault=fault) == [111]


@pytest.mark.parametrize(
    "reason", ["expired", "late", "rebuilt", "diverged", "stale", "ahead", "cluster", "restored"]
)
def test_the_reason_must_fit_the_loss(reason):
    assert refused(reset(111, reason, 20), relist(110, 20)) == [111]


@pytest.mark.parametrize(("kind", "times"), [("BOOKMARK", []), ("ADDED", [112])])
def test_a_client_that_has_a_later_change_is_past_the_loss(kind, times):
    deliveries = [Delivery(111, kind, "secrets", 21), *reset(112, "relisted", 21)]
    assert refused(deliveries, relist(110, 20)) == times


@pytest.mark.parametrize(
    "wire",
    [
        pytest.param(relist(110, 20), id="a relist"),
        pytest.param([Start(109, "a", "muxd"), Load(110, "a", "secrets", 20)], id="a restart"),
        pytest.param([Gone(110, "a", "secrets", 19, False)], id="compaction"),
    ],
)
@pytest.mark.parametrize(("subscription", "reason"), [(STAYING, "expired"), (HTTP, "")])
def test_a_place_expires_only_if_it_lies_before_the_loss(wire, subscription, reason):
    def resuming_from(revision):
        deliveries = [Delivery(105, "BOOKMARK", revision=revision), resume(210)]
        return refused([*deliveries, *reset(211, reason, 30)], wire, subscription)

    assert (resuming_from(19), resuming_from(20)) == ([], [211])


@pytest.mark.parametrize(
    ("subscription", "snapshot", "times"),
    [(MOVING, 15, []), (MOVING, 20, [114]), (STAYING, 15, [114])],
)
def test_only_the_other_replica_can_put_a_client_behind_a_loss_again(subscription, snapshot, times):
    deliveries = [resume(111), *reset(112, "expired", snapshot), resume(113)]
    assert (
        refused([*deliveries, *reset(114, "expired", 30)], relist(110, 20), subscription) == times
    )


def test_a_reset_leaves_a_later_one_the_only_loss_that_fits_it():
    wire = [*relist(110, 20), Start(105, "b", "muxd"), Load(110, "b", "secrets", 20)]
    deliveries = [resume(111), *reset(112, "expired", 20), resume(113), *reset(114, "relisted", 20)]
    assert refused(deliveries, wire, MOVING) == []
    assert refused([*deliveries, *reset(115, "relisted", 20)], wire, MOVING) == [115]


FLOOD = Arrival(110, "a", "secrets", 15, ENOUGH_BYTES)


@pytest.mark.parametrize(
    ("wire", "times"),
    [
        pytest.param([FLOOD], [112], id="once"),
        pytest.param([FLOOD, replace(FLOOD, revision=21)], [], id="again after the snapshot"),
        pytest.param([replace(FLOOD, size=ENOUGH_BYTES - 1)] * 2, [111, 112], id="a replay"),
        pytest.param([replace(FLOOD, resource="configmaps")], [111, 112], id="another source"),
    ],
)
def test_history_overflows_only_with_enough_after_the_place(wire, times):
    assert refused([*reset(111, "expired", 20), *reset(112, "expired", 30)], wire) == times


def test_a_views_history_fills_with_its_outputs():
    run = evidence(reset(111, "expired", whole(20)), [replace(FLOOD, size=1)], APPS)
    assert list(unexplained(run.histories[0], Losses(run, []))) == [1]
    run.truth = [Change(whole(15) - i, VIEW, f"shop/{i}", None, None) for i in range(500)]
    assert list(unexplained(run.histories[0], Losses(run, []))) == []


BRIEF = State("uid", 11, {"team": "red"}, 0)
LIFE = Overlooked(
    Listing(105, "a", "secrets", 10, 14),
    (Change(11, "secrets", "shop/s", None, BRIEF), Change(13, "secrets", "shop/s", BRIEF, None)),
)
MERGED = replace(STAYING, resources=("configmaps", "secrets"))
PASSED = Delivery(106, "BOOKMARK", revision=12)


def test_an_overlooked_object_explains_one_reset_and_withdraws_the_view():
    wire = [built(112, 20), built(122, 30)]
    twice = [PASSED, *reset(110, "late", 20), *reset(120, "late", 30)]
    assert refused(twice, wire, MERGED) == [110, 120]
    assert refused(twice, wire, MERGED, overlooked=[LIFE]) == [120]
    assert refused(twice, wire, APPS, overlooked=[LIFE]) == [120]


@pytest.mark.parametrize(
    ("subscription", "before", "reason"),
    [
        pytest.param(STAYING, [PASSED], "late", id="one source"),
        pytest.param(replace(STAYING, client="http"), [PASSED], "", id="over HTTP"),
        pytest.param(replace(MERGED, labels={"team": "blue"}), [PASSED], "late", id="other labels"),
        pytest.param(replace(MERGED, namespace="shop-eu"), [PASSED], "late", id="other namespace"),
        pytest.param(MERGED, [], "late", id="not yet past it"),
        pytest.param(MERGED, [PASSED, resume(107)], "expired", id="no history is lost"),
    ],
)
def test_a_late_event_resets_nobody_else(subscription, before, reason):
    assert refused([*before, *reset(110, reason, 20)], [], subscription, overlooked=[LIFE]) == [110]


def test_a_late_event_is_no_cause_to_relist():
    deliveries, wire = [PASSED, *reset(112, "relisted", 20)], [Load(111, "a", "secrets", 20)]
    assert refused(deliveries, wire, MERGED, overlooked=[LIFE]) == [112]


@pytest.mark.parametrize(
    ("wire", "times"),
    [
        pytest.param([Start(110, "a", "worker")], [122], id="a new worker"),
        pytest.param(relist(110, 20), [122], id="an input relisted"),
        pytest.param([FLOOD], [122], id="an input overflowed"),
        pytest.param([*relist(109, 20), *relist(110, 20, resource=WIDGETS)], [], id="two inputs"),
        pytest.param(relist(110, 20, resource="events"), [112, 122], id="not an input"),
        pytest.param([Start(110, "b", "worker")], [112, 122], id="the other worker"),
    ],
)
def test_each_build_of_a_view_needs_its_own_cause(wire, times):
    twice = [*reset(112, "rebuilt", whole(20)), *reset(122, "rebuilt", whole(30))]
    assert refused(twice, [*wire, built(111, 20), built(121, 30)], APPS) == times


def waiting(subscription, began):
    """Someone else, whose snapshot comes at 150."""
    deliveries = [synced(3, 10), resume(began), Delivery(began, "RESET"), synced(150, 30)]
    return [History(subscription, deliveries)]


@pytest.mark.parametrize(
    ("also", "exact", "times"),
    [
        pytest.param(waiting(STAYING, 110), True, [131], id="once for a long wait"),
        pytest.param(waiting(STAYING, 110), False, [121, 131], id="at no revision in particular"),
        pytest.param(waiting(STAYING, 129), True, [121, 131], id="a short wait"),
        pytest.param(waiting(HTTP, 110), True, [121, 131], id="a list"),
        pytest.param(waiting(EVENTS, 110), True, [121, 131], id="for another source"),
    ],
)
def test_a_source_may_relist_for_a_snapshot_that_is_stuck(also, exact, times):
    wire = [Load(120, "a", "secrets", 20, exact), Load(130, "a", "secrets", 30, exact)]
    wire.append(built(121, 20))
    deliveries = [Delivery(120.5, "BOOKMARK", revision=11), *reset(121, "relisted", 20)]
    deliveries += [Delivery(130.5, "BOOKMARK", revision=21), *reset(131, "relisted", 30)]
    assert refused(deliveries, wire, also=also) == times


@pytest.mark.parametrize(
    ("subscription", "mode", "silences", "times"),
    [
        (EVENTS, "stream", [], []),
        (EVENTS, "all", [], [121]),
        (STAYING, "stream", [Silence(115, "a", "secrets")], []),
        (STAYING, "stream", [Silence(95, "a", "secrets"), Silence(115, "b", "secrets")], [121]),
    ],
)
def test_it_may_relist_at_once_if_it_has_no_proof_to_try(subscription, mode, silences, times):
    wire = [*silences, Load(120, "a", subscription.resources[0], 20, exact=True)]
    deliveries = [Delivery(120.5, "BOOKMARK", revision=11), *reset(121, "relisted", 20)]
    also = waiting(subscription, 119.9)
    assert refused(deliveries, wire, subscription, mode=mode, also=also) == times
    assert refused(deliveries, wire, subscription, mode=mode) == [121]


@pytest.mark.parametrize(("left", "times"), [(110.2, []), (109, [112])])
def test_a_client_may_leave_before_it_reads_the_reset_that_called_for_a_relist(left, times):
    wire = [*relist(110, 20, resource="events"), Load(111, "a", "events", 21, exact=True)]
    mover = History(replace(EVENTS, replicas=REPLICAS), [synced(3, 10), resume(105), resume(left)])
    deliveries = [Delivery(110, "RESET", reason="relisted"), synced(110.1, 20)]
    deliveries += [Delivery(111.5, "BOOKMARK", revision=20), *reset(112, "relisted", 21)]
    assert refused(deliveries, wire, EVENTS, mode="stream", also=[mover]) == times


@pytest.mark.parametrize(("restarted", "times"), [(110, []), (119, [121])])
def test_a_views_build_waits_for_a_snapshot_too(restarted, times):
    wire = [Start(restarted, "a", "worker"), Load(120, "a", "secrets", 20, exact=True)]
    deliveries = [Delivery(120.5, "BOOKMARK", revision=11), *reset(121, "relisted", 20)]
    assert refused(deliveries, wire) == times


def test_a_backfill_loses_nothing():
    wire = [*relist(110, 20), Load(115, "a", "secrets", 12, exact=True)]
    deliveries = [Delivery(105, "BOOKMARK", revision=15), resume(116), *reset(117, "expired", 20)]
    assert refused(deliveries, wire) == []


@pytest.mark.parametrize(("before", "properties"), [([], ["resets"]), (reset(110, "", 10)[:1], [])])
def test_only_an_interrupted_snapshot_is_reset_as_one(before, properties):
    run = evidence([*before, resume(111), *reset(112, "snapshot", 20)], relist(109, 20))
    assert [violation.property for violation in check(run).violations] == properties
