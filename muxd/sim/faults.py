"""Everything that can be made to go wrong."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec
from aiohttp import web

from muxd.sim.cluster import Cluster
from muxd.sim.listener import Listener
from muxd.sim.request import Request
from muxd.sim.status import StatusError, json_response
from muxd.sim.watch import Watch, WatchListMode, error_frame

T = TypeVar("T")


class _Setting(Generic[T]):
    """A value for all resources, which single resources can override."""

    def __init__(self, default: T) -> None:
        self._default = default
        self._overrides: dict[str, T] = {}

    def get(self, resource: str) -> T:
        return self._overrides.get(resource, self._default)

    def set(self, resource: str | None, value: T) -> None:
        if resource is None:
            self._default = value
            self._overrides.clear()
        else:
            self._overrides[resource] = value


@dataclass
class Rule:
    """A wrong answer to give to matching requests."""

    resource: str | None
    verb: str | None
    times: int | None  # None: until cleared
    answer: Callable[[], web.Response] | Literal["truncated"]
    later_pages_only: bool = False

    def matches(self, request: Request) -> bool:
        return (
            self.times != 0
            and self.resource in (None, request.resource)
            and self.verb in (None, request.verb)
            and (not self.later_pages_only or bool(request.query.get("continue")))
        )


class Faults:
    """Each fault takes a resource, or None for all of them.

    Those that strike only the watches open now return how many they struck, so that a test can
    tell a fault that missed from one that was survived.
    """

    def __init__(self, cluster: Cluster, listener: Listener) -> None:
        self._cluster = cluster
        self._listener = listener
        self._watches: set[Watch] = set()
        self._rules: list[Rule] = []
        self._held = _Setting(False)
        self._delay = _Setting[Callable[[], float] | None](None)
        self._bookmarks = _Setting(True)
        self._watch_list = _Setting[WatchListMode]("normal")
        self._lists_held = _Setting(False)
        self._lists_released = asyncio.Event()
        self.is_offline = False

    # Faults of watches, both open and still to come.

    def hold(self, resource: str | None = None) -> None:
        """Keep back every frame, and the end of the stream. Headers and lists still pass."""
        self._held.set(self._name(resource), True)
        self._strike(resource, lambda watch: watch.stream.hold())

    def release(self, resource: str | None = None, *, frames: int | None = None) -> None:
        """End a hold, or keep it but let each open watch send that many more frames."""
        if frames is None:
            self._held.set(self._name(resource), False)
            self._strike(resource, lambda watch: watch.stream.release())
        else:
            self._strike(resource, lambda watch: watch.stream.release(frames))

    def delay(self, resource: str | None, seconds: Callable[[], float] | None) -> None:
        """Keep each new frame in transit for `seconds()`, in order. None ends the delay."""
        self._delay.set(self._name(resource), seconds)
        for watch in self.watches(resource):
            watch.stream.delay = seconds

    def bookmarks(self, resource: str | None = None, *, enabled: bool) -> None:
        """Switch periodic and final bookmarks. The end of a watch-list is marked either way."""
        self._bookmarks.set(self._name(resource), enabled)

    def watch_list(self, resource: str | None = None, *, mode: WatchListMode) -> None:
        """Choose what becomes of a watch-list.

        - `refused`: 422, as with the WatchList feature gate off.
        - `unsupported`: 200, then a 500 event, as on etcd 3.4. It also strikes a plain watch that
          allows bookmarks and names no revision, which the server takes for a watch-list.
        - `endless`: the initial events come, but nothing marks their end.
        """
        self._watch_list.set(self._name(resource), mode)

    # Faults of the watches open now.

    def cut(self, resource: str | None = None) -> int:
        """Abort the connection. Frames still held are lost."""
        watches = self.watches(resource)
        for watch in watches:
            watch.stream.cut()
        # Forget them at once, so that waiting for an open watch waits for the next one.
        self._watches.difference_update(watches)
        return len(watches)

    def close(self, resource: str | None = None) -> int:
        """End the stream cleanly, after the frames already owed."""
        return self._strike(resource, Watch.close)

    def silence(self, resource: str | None = None) -> int:
        """Keep the connection open but never send anything again, not even its end."""
        return self._strike(resource, lambda watch: watch.stream.silence())

    def garble(self, resource: str | None = None) -> int:
        """Send a line that is not JSON, and carry on."""
        return self.inject(resource, b'{"type":"MODIFIED","object":{"meta\xff\x00\n')

    def inject(self, resource: str | None, frame: bytes | Mapping[str, Any]) -> int:
        """Send an event as a line of JSON, or bytes exactly as given."""
        encoded = frame if isinstance(frame, bytes) else msgspec.json.encode(frame) + b"\n"
        return self._strike(resource, lambda watch: watch.stream.send(encoded))

    def bookmark(self, resource: str | None = None) -> int:
        """Send a true bookmark to clients that allow them, even where bookmarks are off."""
        return self._strike(resource, Watch.bookmark)

    def lose(self, resource: str | None = None, *, events: int = 1) -> int:
        """Skip the next events without a sign. A watch reopened from before them gets them."""
        watches = self.watches(resource)
        for watch in watches:
            watch.events_to_lose += events
        return len(watches)

    # Wrong answers, given `times` times or until cleared. The earliest that matches is used.

    def fail(
        self,
        resource: str | None,
        status: int,
        *,
        verb: str | None = None,
        times: int | None = None,
        retry_after: int | None = None,
        text: str | None = None,
    ) -> None:
        """Answer with an HTTP error: a Status, or plain `text`. None takes in discovery too."""
        answer = _http_error(status, retry_after, text)
        self._rules.append(Rule(self._name(resource), verb, times, answer))

    def expire_watches(self, resource: str | None = None, *, times: int | None = None) -> None:
        """Answer new watches with 200, then a 410 event."""
        body = error_frame(StatusError(410, "too old resource version"))
        self._rules.append(Rule(self._name(resource), "watch", times, lambda: json_response(body)))

    def empty_watches(self, resource: str | None = None, *, times: int | None = None) -> None:
        """Answer new watches with 200, and close at once."""
        self._rules.append(Rule(self._name(resource), "watch", times, lambda: json_response(b"")))

    def fail_second_page(
        self, resource: str | None = None, status: int = 410, *, times: int | None = None
    ) -> None:
        """Answer lists that carry a continue token with an HTTP error."""
        answer = _http_error(status, None, None)
        self._rules.append(Rule(self._name(resource), "list", times, answer, later_pages_only=True))

    def truncate_second_page(
        self, resource: str | None = None, *, times: int | None = None
    ) -> None:
        """Drop the connection half way through lists that carry a continue token."""
        name = self._name(resource)
        self._rules.append(Rule(name, "list", times, "truncated", later_pages_only=True))

    def clear(self, resource: str | None = None) -> None:
        """Withdraw the wrong answers set for a resource, or all of them. Other faults stay."""
        name = self._name(resource)
        self._rules = [rule for rule in self._rules if name not in (None, rule.resource)]

    # Faults of lists, and of the whole server.

    def hold_lists(self, resource: str | None = None) -> None:
        """Keep lists in transit: each is read on arrival, and so is stale when released."""
        self._lists_held.set(self._name(resource), True)

    def release_lists(self, resource: str | None = None) -> None:
        self._lists_held.set(self._name(resource), False)
        self._lists_released.set()

    def offline(self, *, refuse: bool = True) -> None:
        """Abort every connection. Refuse new ones, or else accept them and abort each request."""
        self.is_offline = True
        self.cut()
        self._listener.abort_connections()
        if refuse:
            self._listener.refuse()
        else:
            self._listener.listen()

    def online(self) -> None:
        self.is_offline = False
        self._listener.listen()

    # What the server asks.

    def watches(self, resource: str | None) -> list[Watch]:
        name = self._name(resource)
        return [watch for watch in self._watches if name in (None, watch.resource)]

    @contextlib.contextmanager
    def applied_to(self, watch: Watch) -> Iterator[None]:
        watch.stream.delay = self._delay.get(watch.resource)
        if self._held.get(watch.resource):
            watch.stream.hold()
        self._watches.add(watch)
        try:
            yield
        finally:
            self._watches.discard(watch)

    def take_rule(self, request: Request) -> Rule | None:
        rule = next((rule for rule in self._rules if rule.matches(request)), None)
        if rule and rule.times:
            rule.times -= 1
        return rule

    def sends_bookmarks(self, resource: str) -> bool:
        return self._bookmarks.get(resource)

    def watch_list_mode(self, resource: str) -> WatchListMode:
        return self._watch_list.get(resource)

    async def until_lists_pass(self, resource: str) -> None:
        while self._lists_held.get(resource):
            self._lists_released.clear()
            await self._lists_released.wait()

    def _strike(self, resource: str | None, fault: Callable[[Watch], None]) -> int:
        watches = self.watches(resource)
        for watch in watches:
            fault(watch)
        return len(watches)

    def _name(self, resource: str | None) -> str | None:
        """A name with its group needs no lookup, so it may be of a resource not installed."""
        if resource is None or "." in resource:
            return resource
        return self._cluster.resolve(resource).name


def _http_error(
    status: int, retry_after: int | None, text: str | None
) -> Callable[[], web.Response]:
    def answer() -> web.Response:
        if text is None:
            response = StatusError(status, "simulated failure").response()
        else:
            response = web.Response(status=status, text=text)
        if retry_after is not None:
            response.headers["Retry-After"] = str(retry_after)
        return response

    return answer
