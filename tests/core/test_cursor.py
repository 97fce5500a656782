import base64
import re
import string
import subprocess
import sys
import zlib
from types import SimpleNamespace

import msgspec
import pytest

from muxd.api.record import MAX_REVISION, MAX_VIEW_REVISION
from muxd.api.request import MAX_TOKEN_LENGTH, Filter
from muxd.api.selectors import FieldSelector, LabelSelector
from muxd.core.cursor import CursorError, OtherCluster, Place, Tokens
from muxd.core.feed import Feed
from muxd.core.lane import Lane
from tests.core.records import make_source

FILTERS = [
    Filter("events", "a-b"),
    Filter(
        "pods", "", LabelSelector.parse("tier=web,!old"), FieldSelector.parse("metadata.name=x")
    ),
    Filter("releases.example.com"),
]


def tokens_of(filters=FILTERS, *, ordered=True, cluster="one") -> Tokens:
    lanes = [Lane(make_source(f.resource), f) for f in filters]
    return Feed(lanes, None, ordered=ordered, cluster=SimpleNamespace(uid=cluster)).tokens


TOKENS = tokens_of()
INSIDE = (Place(1200, "a-b/x"), Place(1200), Place(1199))


def forge(payload: bytes) -> str:
    sealed = payload + zlib.crc32(payload).to_bytes(4)
    return "m1" + base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def forge_places(places, *rest) -> str:
    return forge(msgspec.msgpack.encode([TOKENS.subscription, TOKENS.cluster, places, *rest]))


@pytest.mark.parametrize(
    "places",
    [
        INSIDE,
        (Place(0, pending=True),) * 3,
        (Place(MAX_REVISION),) * 3,
        (Place(MAX_VIEW_REVISION),) * 3,
        (Place(2**64, "a/x"), Place(2**64, pending=True), Place(MAX_REVISION)),
        (Place(5), Place(5, pending=True), Place(5)),
        (Place(7), Place(7, "名/前"), Place(7, "名/前")),
    ],
)
def test_tokens_are_url_safe_and_give_back_their_places(places):
    cursor, page = TOKENS.cursor(places), TOKENS.page(places, 2, "a/x")
    assert re.fullmatch(r"[a-z][\w-]+", cursor, re.ASCII)
    assert TOKENS.read_cursor(cursor) == places
    assert TOKENS.read_page(page) == (places, 2, "a/x")


def test_a_cursor_does_not_grow_with_lanes_that_are_in_step():
    many = Tokens(TOKENS.subscription, TOKENS.cluster, 500)
    assert many.cursor((Place(9),) * 500) == TOKENS.cursor((Place(9),) * 3)


# Users have stored tokens like these. Add to them, but never change one.
@pytest.mark.parametrize(
    ("ordered", "cluster", "subscription", "token", "places"),
    [
        (True, "one", "47d0808b63fa", "m1k8QGR9CAi2P6xAZCsox_ej-RzQSwmo55kw", (Place(1200),) * 3),
        (
            True,
            "one",
            "47d0808b63fa",
            "m1k8QGR9CAi2P6xAZCsox_ej-Tks0EsKVhLWIveM0EsM0Er6KrhUI",
            INSIDE,
        ),
        (
            True,
            "one",
            "47d0808b63fa",
            "m1k8QGR9CAi2P6xAZCsox_ej-SksQMAIye5ndUFczv9d2To2EveMQMAAAAAQAAAAAAAAAAmEgTtg",
            (Place(170000000000000000099999123, "a/x"), Place(2**64), Place(2**64)),
        ),
        (
            False,
            "",
            "ac9e2d7a1757",
            "m1k8QGrJ4tehdXxACSzwAAAQAAAAAAkgfAGKj95w",
            (Place(2**40), Place(7, pending=True), Place(7, pending=True)),
        ),
    ],
)
def test_cursors_of_earlier_releases_still_read(ordered, cluster, subscription, token, places):
    tokens = tokens_of(ordered=ordered, cluster=cluster)
    assert tokens.subscription.hex() == subscription
    assert tokens.read_cursor(token) == places
    assert tokens.cursor(places) == token


def test_page_tokens_of_earlier_releases_still_read():
    assert TOKENS.read_page("m1lcQGR9CAi2P6xAZCsox_ej-RzQSwAaNhL3h-ATNP") == (
        (Place(1200),) * 3,
        1,
        "a/x",
    )


@pytest.mark.parametrize("key", ["a/x", "a/xy", "a/xyz"])  # Each way that base64 can end.
def test_every_slip_of_one_character_is_refused(key):
    token = TOKENS.cursor((Place(1200, key), Place(1200), Place(1199)))
    alphabet = ["", *string.ascii_letters, *string.digits, *"-_+/= \né"]
    slips = {
        token[:i] + character + token[i + replaced :]
        for i in range(len(token) + 1)
        for character in alphabet
        for replaced in (0, 1)
    }
    for slip in (slips | {token[:i] for i in range(len(token))}) - {token}:
        with pytest.raises(CursorError, match="corrupt"):
            TOKENS.read_cursor(slip)


def test_the_sequence_and_spelling_of_selections_are_free():
    labels, fields = LabelSelector.parse("!old, tier in (web)"), FILTERS[1].fields
    assert tokens_of([FILTERS[2], Filter("pods", "", labels, fields), FILTERS[0]]) == TOKENS


@pytest.mark.parametrize(
    "other",
    [
        tokens_of(ordered=False),
        tokens_of(FILTERS[:2]),
        tokens_of([Filter("events", "a"), *FILTERS[1:]]),
        tokens_of([Filter("events", "a-b", LabelSelector.parse("x")), *FILTERS[1:]]),
    ],
    ids=["order", "resources", "namespace", "selector"],
)
def test_another_subscription_refuses_the_cursor(other):
    with pytest.raises(CursorError, match="another subscription"):
        other.read_cursor(TOKENS.cursor(INSIDE))


def test_another_cluster_is_told_apart_where_both_are_known():
    with pytest.raises(OtherCluster):
        tokens_of(cluster="two").read_cursor(TOKENS.cursor(INSIDE))
    unknown = tokens_of(cluster="")
    assert unknown.read_cursor(TOKENS.cursor(INSIDE)) == INSIDE
    assert TOKENS.read_cursor(unknown.cursor(INSIDE)) == INSIDE


def test_a_forgery_of_sound_contents_reads():
    assert TOKENS.read_page(forge_places([4], 0, "")) == ((Place(4),) * 3, 0, "")


@pytest.mark.parametrize(
    "token",
    [
        *map(forge_places, [[], [1] * 4, [-1], [[-1, None]], [[0, "a/x"]], [1.5], ["1"], [None]]),
        *map(forge_places, [[True], [[1]], [[1, 2]], [[1, "a", "b"]], {"a": 1}, 7]),
        *(forge_places([n.to_bytes(12)]) for n in (0, MAX_REVISION, MAX_VIEW_REVISION + 1)),
        *(forge_places([[(2**64).to_bytes(length), None]]) for length in (9, 13, 50_000)),
        forge_places([1], 0, "a page token"),
        forge(b""),
        forge(b"\x91" * 50_000),  # Arrays within arrays.
        forge(b"\x93\xc4\x00\xc4\x00\xdd\xff\xff\xff\xff"),  # Four billion places, it says.
        forge(b"\x93\xc4\x00\xc4\x00\x91\x92\x01\xa1\xff"),  # A key that is not UTF-8.
        forge_places([[1, "x" * MAX_TOKEN_LENGTH]]),
    ],
    ids=lambda token: token[-12:],
)
def test_a_good_checksum_does_not_excuse_bad_contents(token):
    with pytest.raises(CursorError, match=r"corrupt|longer than"):
        TOKENS.read_cursor(token)


@pytest.mark.parametrize("rest", [(), (-1, ""), (3, ""), (0, None)], ids=str)
def test_a_page_token_must_name_a_lane_and_a_key(rest):
    with pytest.raises(CursorError, match="page token is corrupt"):
        TOKENS.read_page(forge_places([1], *rest))


def test_the_decoders_survive_garbage_collection():
    """Some msgspec types do not, and take the interpreter with them."""
    program = "import gc, muxd.core.cursor; gc.collect()"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
