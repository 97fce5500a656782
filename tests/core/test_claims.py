"""One resource's event proves the others, though none is visited until it is asked."""

import random

import pytest

from muxd.api.events import EventType
from muxd.api.request import Filter
from muxd.api.resource import Part
from muxd.core import progress
from muxd.core.lane import Lane
from muxd.core.listed import Identities
from muxd.core.progress import Claims, Semantics
from muxd.core.roster import Watermark
from muxd.core.source import Observer, Source
from muxd.core.store import Store
from tests.core.records import make_record, make_source


@pytest.fixture(autouse=True)
def _short_memory(monkeypatch):
    monkeypatch.setattr(progress, "REMEMBERED_REVISIONS", 12)
    monkeypatch.setattr(progress, "_FORGOTTEN_AT_ONCE", 4)


class Listener(Observer):
    heard = 0

    def advanced(self) -> None:
        self.heard += 1


def joined(*names: str, unknown: str = "") -> list[Source]:
    """At revision 1. Muxd cannot tell whether the `unknown` one is aggregated."""
    sources = [make_source(*name.split("/")) for name in names]
    for name, source in zip(names, sources, strict=True):
        source.load(
            Store(), 1, Semantics.watched(source.storage, None if name == unknown else False)
        )
        sources[0].domain.absorb(source.domain)
    return sources


def add(source: Source, *revisions: int) -> None:
    for revision in revisions:
        record = make_record(source.scope.namespace or "a", str(revision), "uid", revision, {}, b"")
        source.apply(EventType.ADDED, record, revision)


@pytest.mark.parametrize("seed", range(10))
def test_runs_of_claims_lead_as_far_as_single_steps(seed):
    rng, claims = random.Random(seed), Claims()
    for near in range(1, 100):
        if claims.is_full:
            claims.forget_oldest()
        claims.add(near + rng.randrange(5), rng.choice("aaabc"))
        for storage in "abcd":
            end = start = near + rng.randint(-15, 5)
            while claims.owners.get(end + 1, storage) != storage:
                end += 1
            assert claims.past(start, storage) == end


@pytest.mark.parametrize("seed", range(30))
def test_the_watermark_is_the_lowest_frontier(seed):
    rng, names = random.Random(seed), ["pods/a", "pods/b", "secrets", "events", "leases", "apps"]
    sources = joined(*names, unknown="apps")
    lanes = [Lane(source, Filter(source.resource.name)) for source in rng.sample(sources, 4)]
    watermark, unsent = Watermark(lanes), {source: [] for source in [*sources, None]}
    for revision in range(2, 200):
        unsent[rng.choice([*sources, *sources, None])].append(revision)
        for source in rng.sample(sources, 4):
            add(source, *unsent[source])
            unsent[source].clear()
            if rng.random() < 0.3:
                source.bookmark(revision)
        if rng.random() < 0.5:
            assert watermark.read() == min(lane.frontier for lane in lanes)


def test_a_quiet_source_and_its_parts_lose_nothing_when_claims_are_forgotten():
    pods, secrets, leases = joined("pods", "secrets", "leases")
    add(pods, 2)
    assert leases.compare(Identities({}, 3, Part("a")))
    secrets.bookmark(3)
    add(pods, *range(4, 50))
    assert (secrets.progress.head, secrets.progress.frontier, secrets.progress.sure) == (49, 49, 49)
    assert (leases.progress.frontier, leases.frontier_of(Part("a"))) == (2, 49)


def test_nor_when_it_joins_another_domain():
    (pods, secrets), (leases,) = joined("pods", "secrets"), joined("leases")
    add(pods, 2, 3)
    leases.domain.absorb(pods.domain)
    assert secrets.progress.sure == 3


def test_a_late_event_tells_how_far_claims_had_carried_the_list_that_missed_it():
    pods, secrets = joined("pods", "secrets")
    assert secrets.compare(Identities({}, 3, Part("a")))
    add(pods, 4, 5, 6)
    add(secrets, 2)
    assert [late.passed for late in secrets.late] == [6]


def test_only_a_source_that_is_waited_for_is_told_of_a_claim():
    pods, secrets, leases = joined("pods", "secrets", "leases")
    secrets.observer, leases.observer = Listener(), Listener()
    secrets.domain.expect(secrets, 3)
    add(pods, 2, 3, 4, 5)
    assert (secrets.observer.heard, leases.observer.heard) == (2, 0)


def test_it_is_still_waited_for_after_a_relist():
    pods, secrets = joined("pods", "secrets")
    secrets.domain.expect(secrets, 2)
    secrets.load(Store(), 1, secrets.semantics)
    pods.domain.absorb(secrets.domain)
    secrets.observer = Listener()
    add(pods, 2)
    assert secrets.observer.heard == 1
