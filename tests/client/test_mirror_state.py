"""A mirror's logic by itself, fed with batches."""

import random
import tracemalloc

import pytest

from muxd_client import ConfigError, Index, Key, UnavailableError
from muxd_client._mirror.state import MirrorState
from muxd_client._results import decode_resources
from muxd_client.v1 import muxd_pb2 as pb
from tests.client.standin import change, notice, opening

RESOURCES = decode_resources(opening("configmaps", "events").resources)
BY_COLOUR = {"colour": Index("cm", lambda item: item.object["colour"])}


class Mirror(MirrorState):
    def __init__(self, *snapshot, indexes=None):
        super().__init__(["cm", "events"], indexes or {})
        self.told = []
        self.feed(*snapshot, notice("SYNCED", 10))
        self.add_handler(lambda change: self.told.append((change.type, change.key.name)))
        self.told.clear()

    def feed(self, *events):
        self.receive(RESOURCES, events)


def names(objects):
    return [item.name for item in objects]


def test_it_does_not_look_empty_before_its_first_snapshot():
    state = MirrorState(["cm", "events"], {})
    state.receive(RESOURCES, [change("ADDED", "a", 1)])
    with pytest.raises(UnavailableError, match="first snapshot"):
        state.view()


def test_a_resource_that_is_not_mirrored_is_an_error():
    with pytest.raises(KeyError, match="pods is not mirrored"):
        Mirror().view().list("pods")
    with pytest.raises(ConfigError, match="not mirrored"):
        Mirror(indexes={"node": Index("pods", lambda _: ())})


def test_every_view_keeps_showing_its_own_revision():
    rng, truth, kept = random.Random(1), {}, []
    mirror = Mirror(indexes=BY_COLOUR)
    for revision in range(11, 400):
        name, colour = rng.choice("abcdef"), rng.choice(["red", "blue"])
        if name in truth and rng.random() < 0.4:
            del truth[name]
            events = [change("DELETED", name, revision)]
        else:
            truth[name] = change("MODIFIED", name, revision, colour=colour), colour
            events = [truth[name][0]]
        if rng.random() < 0.1:
            events = [notice("RESET"), *(e for e, _ in truth.values()), notice("SYNCED", revision)]
        mirror.feed(*events)
        kept.append((revision, mirror.view(), dict(sorted(truth.items()))))

    for revision, view, then in kept:
        assert view.revision == revision
        assert [item.raw for item in view.list("cm")] == [e.object for e, _ in then.values()]
        assert [name for name in "abcdef" if view.get("configmaps", "default", name)] == list(then)
        assert names(view.lookup("colour", "red")) == [n for n in then if then[n][1] == "red"]
        assert not view.list("cm", "elsewhere")


def test_handlers_see_whole_batches_and_cannot_break_the_mirror(caplog):
    mirror, seen = Mirror(indexes=BY_COLOUR), []

    def handler(_):
        seen.append(names(mirror.view().list("cm")))
        raise RuntimeError("a bug")

    mirror.add_handler(handler)
    mirror.feed(change("ADDED", "a", 11, colour="red"), change("ADDED", "colourless", 12))
    assert seen == [["a", "colourless"]] * 2
    assert names(mirror.view().lookup("colour", "red")) == ["a"]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError, *[RuntimeError] * 2]
    caplog.clear()


def test_an_async_handler_is_refused():
    async def handler(_):
        pass

    with pytest.raises(TypeError, match="changed_keys"):
        Mirror().add_handler(handler)


def test_bodies_are_decoded_only_on_access():
    mirror = Mirror(pb.Event(type=pb.EVENT_TYPE_ADDED, resource="configmaps", object=b"not JSON"))
    [item] = mirror.view().list("cm")
    with pytest.raises(ValueError, match="Expecting value"):
        _ = item.object


def test_a_reset_compares_content_where_revisions_do_not_tell():
    mirror = Mirror(change("ADDED", "same", 5, x=1, y=2), change("ADDED", "restored", 6, x=1))
    snapshot = change("ADDED", "same", 5, y=2, x=1), change("ADDED", "restored", 6, x=2)
    mirror.feed(notice("RESET"), *snapshot, notice("SYNCED", 7))
    assert (mirror.told, mirror.view().revision) == ([("MODIFIED", "restored")], 7)


@pytest.mark.parametrize("end", [notice("BOOKMARK", 12), change("ADDED", "later", 13)])
def test_a_shared_revision_waits_for_its_end(end):
    mirror = Mirror(*(change("ADDED", name, 1, resource="events") for name in "ab"))
    mirror.feed(change("ADDED", "c", 11), change("DELETED", "a", 12, resource="events"))
    mirror.feed(change("DELETED", "b", 12, resource="events"))
    assert (mirror.view().revision, mirror.told) == (11, [("ADDED", "c")])
    mirror.feed(end)
    assert (mirror.view().revision, mirror.view().list("events")) == (end.revision, ())


def status(state, message, source="", resource="configmaps"):
    fields = {"resource": resource, "source": source, "message": message}
    return pb.Event(type=pb.EVENT_TYPE_STATUS, state=f"SOURCE_STATE_{state}", **fields)


def test_without_source_names_a_resource_has_its_latest_status():
    mirror = Mirror()
    mirror.feed(status("STALLED", "held: 5 s"), status("STALE", "refused: 500"))
    mirror.feed(status("LIVE", "well again", resource="events"))
    assert mirror.staleness == "configmaps is stale (refused: 500)"
    mirror.feed(status("LIVE", "well again"))
    assert mirror.staleness is None


def test_trouble_lasts_until_each_source_recovers_or_the_stream_is_new():
    mirror = Mirror()
    mirror.feed(status("STALE", "b is down", source="b"), status("STALE", "a is down", source="a"))
    mirror.feed(status("LIVE", "well again", source="a"))
    assert mirror.staleness == "configmaps is stale (b is down)"
    mirror.disconnected(UnavailableError("gone"))
    assert mirror.staleness == "disconnected: gone"
    mirror.feed()
    assert mirror.staleness is None


def test_a_queue_has_each_key_once_and_forgets_only_what_nobody_saw():
    mirror = Mirror(change("ADDED", "a", 1))
    queue = mirror.add_queue()
    mirror.feed(change("ADDED", "seen", 11), change("MODIFIED", "a", 12))
    mirror.view()
    mirror.feed(change("DELETED", "seen", 13), change("ADDED", "unseen", 14))
    mirror.feed(change("DELETED", "unseen", 15), change("DELETED", "a", 16))
    assert list(iter(queue.pop, None)) == [Key("configmaps", "default", n) for n in ("a", "seen")]


def test_churn_grows_neither_an_idle_queue_nor_an_old_view_nor_an_index():
    mirror = MirrorState(["cm", "events"], {"name": Index("cm", lambda item: item.name)})
    mirror.receive(RESOURCES, [notice("SYNCED", 1)])
    queue, view = mirror.add_queue(), mirror.view()
    tracemalloc.start()
    try:
        for i in range(2, 6000, 2):
            mirror.receive(RESOURCES, [change("ADDED", f"o{i}", i)])
            mirror.receive(RESOURCES, [change("DELETED", f"o{i}", i + 1)])
        retained, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained < 100_000
    assert (len(queue), view.list("cm")) == (0, ())
