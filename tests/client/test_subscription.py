"""The resume logic by itself."""

from muxd_client._subscription import Subscription
from muxd_client.v1 import muxd_pb2 as pb
from tests.client.standin import added, batch


def test_the_start_is_repeated_until_there_is_a_cursor():
    subscription = Subscription(pb.WatchRequest(after_revision=7))
    subscription.receive(batch())
    assert subscription.request() == pb.WatchRequest(after_revision=7)
    subscription.receive(batch(cursor="a"))
    assert subscription.request() == pb.WatchRequest(cursor="a")


def test_the_cursor_moves_one_event_at_a_time():
    subscription = Subscription(pb.WatchRequest())
    subscription.receive(batch(added(), added("b"), added(), added("c"), cursor="a"))
    assert [subscription.cursor for _ in iter(subscription.next_event, None)] == list("abbc")


def test_an_unknown_event_is_skipped_but_its_cursor_is_kept():
    subscription = Subscription(pb.WatchRequest())
    subscription.receive(batch(pb.Event(type=99, cursor="a")))
    assert (subscription.next_event(), subscription.cursor) == (None, "a")


def test_an_unknown_state_is_passed_on():
    subscription = Subscription(pb.WatchRequest())
    subscription.receive(batch(pb.Event(type=pb.EVENT_TYPE_STATUS, state=99)))
    assert subscription.next_event().state == "unknown"


def test_backoff_grows_until_a_stream_makes_progress_or_lasts():
    subscription = Subscription(pb.WatchRequest())

    def attempt(cursor, lasted=0.0):
        subscription.request()
        subscription.receive(batch(cursor=cursor))
        return subscription.retry_delay(lasted)

    for recover in (lambda: attempt("a", lasted=60), lambda: attempt("b")):
        delays = [attempt("a") for _ in range(20)]
        assert all(1.5 <= delay <= 3 for delay in delays[10:])
        assert len(set(delays)) == len(delays)
        assert recover() <= 0.1
