"""The wiretap decides what may be excused, so it must not overstate how far a watch lagged."""

import json

from tests.harness.proxy import Request
from tests.robustness.wiretap import Wiretap

METADATA = "application/json;as=PartialObjectMetadataList"


def ask(tap, *, accept="", **query):
    request = Request(
        method="GET", path="", query=query, accept=accept, resource="secrets", is_watch=not accept
    )
    return tap.observe(request)


def relay(watch, kind, revision):
    event = {"type": kind, "object": {"metadata": {"resourceVersion": str(revision)}}}
    watch.relayed(json.dumps(event).encode())


def stream_at_list(tap):
    listing = ask(tap, accept=METADATA, limit="10000")
    listing.relayed(b'{"metadata":{"resourceVersion":"99"},"items":[]}')
    listing.ended()
    assert tap.listings[-1].revision == 99
    return tap.listings[-1].stream


def test_a_list_is_noted_with_what_its_watch_had_surely_delivered():
    tap = Wiretap("a")
    watch = ask(tap)
    relay(watch, "ADDED", 7)
    assert stream_at_list(tap) == 0

    relay(watch, "BOOKMARK", 10)
    relay(watch, "MODIFIED", 12)
    assert stream_at_list(tap) == 12

    watch.ended()
    assert stream_at_list(tap) == 10
    ask(tap, resourceVersion="11")
    assert stream_at_list(tap) == 11


def test_only_a_whole_metadata_list_is_a_proof():
    tap = Wiretap("a")
    whole = b'{"metadata":{"resourceVersion":"99"},"items":[]}'
    for listing, body in [
        (ask(tap, accept=METADATA, limit="1"), whole),
        (ask(tap, accept="application/json"), whole),
        (ask(tap, accept=METADATA), whole[:-1]),
        (ask(tap, accept=METADATA), b""),
    ]:
        listing.relayed(body)
        listing.ended()
    assert tap.listings == []
