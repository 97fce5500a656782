"""The seeded runs must notice a wrong core. Each bug here is a simpler rule that looks right."""

import re

import pytest

from muxd.core import reader
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from muxd.core.need import snapshot_needs
from muxd.core.reader import Reader
from muxd.core.source import Source
from tests.core.model.world import run


def afterwards(patch, owner, method, action):
    """Call `action(self)` whenever a method returns."""
    original = getattr(owner, method)

    def patched(self, *args, **kwargs):
        original(self, *args, **kwargs)
        action(self)

    patch.setattr(owner, method, patched)


def release_by_arrival(patch):
    step = Feed.step

    def hasty(feed, places, frontiers):
        if feed.ordered and None not in frontiers:
            frontiers = (max(frontiers),) * len(frontiers)
        return step(feed, places, frontiers)

    patch.setattr(Feed, "step", hasty)


def resume_without_doubt(patch):
    afterwards(patch, Reader, "__init__", lambda reader: reader._doubts.clear())


def any_later_list_settles_a_doubt(patch):
    patch.setattr(Source, "is_certain", lambda source, revision: revision <= source.frontier)


def an_event_proves_its_narrowed_sibling(patch):
    afterwards(patch, Source, "__init__", lambda source: setattr(source, "storage", source.name))


def no_revision_is_shared(patch):
    afterwards(patch, Source, "load", lambda source: setattr(source, "shared", False))


def late_events_are_dropped(patch):
    apply = Source.apply

    def forgiving(source, kind, record, revision):
        if revision > source.frontier:
            apply(source, kind, record, revision)

    patch.setattr(Source, "apply", forgiving)


def snapshots_ignore_their_minimum(patch):
    patch.setattr(reader, "snapshot_needs", lambda lanes, minimum: snapshot_needs(lanes, 0))


def snapshots_show_the_newest_state(patch):
    objects = Lane.candidates
    patch.setattr(Lane, "candidates", lambda lane, _: objects(lane, lane.source.log.newest))


def history_never_expires(patch):
    patch.setattr(Lane, "reaches", lambda lane, place: True)


def a_held_reader_asks_for_nothing(patch):
    needs = Reader.needs
    patch.setattr(Reader, "needs", lambda reader: [] if reader._held else needs(reader))


def failures(lists):
    for seed in range(200):
        try:
            run(seed, lists=lists)
        except AssertionError as error:
            assert error.__notes__[0].startswith(f"seed {seed},")
            yield str(error)


@pytest.mark.parametrize(
    ("plant", "lists", "symptom"),
    [
        (release_by_arrival, False, ".* was skipped"),
        (resume_without_doubt, True, ".* DELETED .* was skipped"),
        (any_later_list_settles_a_doubt, True, ".* DELETED .* was skipped"),
        (an_event_proves_its_narrowed_sibling, False, "false alarm|.* was skipped"),
        (no_revision_is_shared, False, "false alarm|.* was skipped"),
        (late_events_are_dropped, True, "complete: no RESET followed"),
        (snapshots_ignore_their_minimum, False, "ordered"),
        (snapshots_show_the_newest_state, False, "snapshots"),
        (history_never_expires, False, ".* was skipped"),
        (a_held_reader_asks_for_nothing, False, "live"),
    ],
)
def test_the_runs_catch(plant, lists, symptom, monkeypatch):
    plant(monkeypatch)
    # Seeds may fail in other ways first. One must show the harm that this bug is known for.
    assert any(re.match(symptom, message) for message in failures(lists))
