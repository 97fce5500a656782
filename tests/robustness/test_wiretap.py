"""The wiretap decides what may be excused, so it must not overstate how far a watch lagged."""

import json

import pytest

from tests.harness.proxy import Request
from tests.robustness.wiretap import Wiretap

METADATA = "application/json;as=PartialObjectMetadataList"


def ask(tap, *, accept="", path="/api/v1/secrets", **query):
    request = Request(
        method="GET", path=path, query=query, accept=accept, resource="secrets", is_watch=not accept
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


def answer(listing, body):
    listing.relayed(body)
    listing.ended()


def page(revision, **metadata):
    return json.dumps({"metadata": {"resourceVersion": str(revision), **metadata}}).encode()


def test_a_proof_is_noted_with_its_scope_and_a_part_is_no_load():
    tap, path = Wiretap("a"), "/api/v1/namespaces/shop/secrets"
    answer(ask(tap, accept=METADATA, path=path), page(12))
    answer(ask(tap, accept=METADATA, path=path, fieldSelector="metadata.name=n"), page(13))
    answer(ask(tap, accept="application/json", path=path), page(14))
    answer(ask(tap, accept=METADATA, path=f"{path}/marker"), page(15))
    assert [(one.namespace, one.name) for one in tap.listings] == [("shop", ""), ("shop", "n")]
    assert tap.loads == []


def test_a_proof_in_protobuf_counts_only_when_whole():
    tap = Wiretap("a")
    whole = b"k8s\0\x0a\x00\x12\x08\x0a\x06\x0a\x00\x12\x0299"
    for length in range(len(whole) + 1):
        answer(ask(tap, accept=METADATA), whole[:length])
    assert [listing.revision for listing in tap.listings] == [99]


def test_only_a_whole_state_of_the_replicas_own_is_a_load():
    tap, full = Wiretap("a"), "application/json"
    relay(ask(tap), "ADDED", 7)
    relay(ask(tap), "BOOKMARK", 10)
    relay(ask(tap, resourceVersion="10"), "BOOKMARK", 11)
    answer(ask(tap, accept=full), page(12, **{"continue": "more"}))
    answer(ask(tap, accept=full, labelSelector=""), page(13))
    answer(ask(tap, accept=full, resourceVersion="14", resourceVersionMatch="Exact"), page(14))
    assert [(load.revision, load.exact) for load in tap.loads] == [(10, False), (14, True)]


@pytest.mark.parametrize(
    ("query", "status", "noted"),
    [
        pytest.param({"resourceVersion": "10"}, 410, [True], id="its own watch"),
        pytest.param({"resourceVersion": "10"}, 404, [True], id="the resource is missing"),
        pytest.param({"resourceVersion": "9"}, 410, [False], id="a backfill"),
        pytest.param({"resourceVersion": "10", "labelSelector": ""}, 410, [False], id="forwarded"),
        pytest.param({"resourceVersion": "10"}, 500, [], id="another error"),
    ],
)
def test_a_refusal_is_noted_as_a_status_or_as_an_event(query, status, noted):
    tap = Wiretap("a")
    relay(ask(tap), "BOOKMARK", 10)
    ask(tap, **query).refused(status)
    ask(tap, **query).relayed(json.dumps({"type": "ERROR", "object": {"code": status}}).encode())
    assert [gone.own_watch for gone in tap.gone] == noted * 2


@pytest.mark.parametrize(
    ("timeout", "bookmark", "silent"), [("3", 19, True), ("3", 20, False), ("6", 19, False)]
)
def test_a_watch_is_silent_if_it_lacks_the_bookmark_that_it_was_for(timeout, bookmark, silent):
    tap = Wiretap("a")
    answer(ask(tap, accept=METADATA, limit="1"), page(20))
    watch = ask(tap, resourceVersion="10", timeoutSeconds=timeout)
    relay(watch, "BOOKMARK", bookmark)
    watch.ended()
    assert bool(tap.silences) is silent


def test_a_refusal_may_name_where_history_begins():
    tap, status = Wiretap("a"), {"code": 410, "message": "too old resource version: 10 (25)"}
    ask(tap, resourceVersion="10").relayed(json.dumps({"type": "ERROR", "object": status}).encode())
    assert [(gone.revision, gone.oldest) for gone in tap.gone] == [(10, 25)]


def test_after_a_restart_its_own_watch_may_go_back_and_no_list_before_that_is_a_proof():
    tap = Wiretap("a")
    relay(ask(tap), "BOOKMARK", 10)
    tap.restarting()
    ask(tap, resourceVersion="5", labelSelector="").ended()
    answer(ask(tap, accept=METADATA), page(20))
    assert tap.listings == []
    ask(tap, resourceVersion="8")
    assert stream_at_list(tap) == 8
    ask(tap, resourceVersion="7")  # A backfill.
    assert [opened.revision for opened in tap.opened] == [8]
