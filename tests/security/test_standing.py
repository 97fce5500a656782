"""Decisions that stand while the API server is away, on virtual time."""

import asyncio
import base64
import contextlib
import json
from dataclasses import replace

import pytest

from muxd.aio.tasks import Supervisor, now
from muxd.api.errors import Denied, Unauthenticated, Unavailable
from muxd.api.facts import Facts
from muxd.api.request import Access
from muxd.api.upstream import UpstreamError
from muxd.auth import Gate, standing
from muxd.config import Config, ConfigError
from muxd.kube.forwarding import Forwarding
from tests.simulation.clock import virtual

HOUR = 3600
WATCH = Access(verb="watch", resource="pods", namespace="a")
LIST, GET = replace(WATCH, verb="list"), replace(WATCH, verb="get")
ALICE = "alice-secret"


class Clock:
    shift = 1_800_000_000.0
    monotonic = staticmethod(now)

    def time(self) -> float:
        return now() + self.shift


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(standing, "time", clock := Clock())
    return clock


class Reviewer:
    """Stands in for the client. A fault is a status, 0 for a refused connection, or "frozen"."""

    server = "https://simulated.invalid"

    def __init__(self) -> None:
        self.users = {ALICE: "alice", "bob-secret": "bob"}
        self.verbs = {"watch", "list", "get"}
        self.fault = self.fault_of_reviews = None
        self.last_answer = 0.0
        self.facts = Facts()

    async def signed_in(self) -> None:
        pass

    async def get(self, *_, timeout):
        await self._answer(self.fault, timeout)

    async def post(self, path, body, timeout):
        await self._answer(self.fault_of_reviews or self.fault, timeout)
        spec = json.loads(body)["spec"]
        if "token" in spec:
            name = self.users.get(spec["token"], "")
            status = {"authenticated": bool(name), "user": {"username": name}}
        else:
            status = {"allowed": spec["resourceAttributes"]["verb"] in self.verbs}
        return json.dumps({"status": status}).encode()

    async def _answer(self, fault, timeout) -> None:
        await asyncio.sleep(timeout if fault == "frozen" else 0.01)
        if fault in (0, "frozen"):
            raise UpstreamError("no answer")
        self.last_answer = now()
        if fault:
            raise UpstreamError("an error", status=fault)

    @contextlib.asynccontextmanager
    async def gate(self, seconds=HOUR, **settings):
        """One run of muxd. Only the facts outlast it."""
        config = Config(auth="kubernetes", auth_offline=seconds, **settings)
        async with Supervisor() as tasks:
            yield Gate(self, Forwarding(self, 1.5, tasks), self.facts, config, tasks)


@pytest.fixture
def api():
    return Reviewer()


async def admit(gate, access=GET, token=ALICE):
    caller = await gate.admit(f"Bearer {token}", "here", 1)
    await caller.require(access)
    return caller


async def outcome(gate, access=GET, token=ALICE) -> int:
    """Once the ordinary cache has forgotten."""
    await asyncio.sleep(11)
    try:
        await admit(gate, access, token)
    except (Unauthenticated, Denied, Unavailable) as error:
        return {Unauthenticated: 401, Denied: 403}.get(type(error), 503)
    return 200


def jwt(exp: float) -> str:
    claims = base64.urlsafe_b64encode(json.dumps({"exp": exp, "sub": "?>?"}).encode())
    return f"header.{claims.decode().rstrip('=')}.signature"


@pytest.mark.parametrize("fault", [0, "frozen", 502, 503, 504])
@virtual
async def test_what_was_allowed_stands_for_its_time_across_restarts(api, fault):
    async with api.gate() as gate:
        await admit(gate)
        api.fault = fault
        assert await outcome(gate) == 200
        assert gate.reviews.counts["TokenReview", "offline"] == 1
        assert gate.reviews.counts["SubjectAccessReview", "offline"] == 1
    await asyncio.sleep(HOUR - 200)
    async with api.gate() as gate:
        assert await outcome(gate) == 200
        assert await outcome(gate, replace(GET, namespace="b")) == 503
        assert await outcome(gate, token="bob-secret") == 503
        await asyncio.sleep(200)
        assert await outcome(gate) == 503
        assert not api.facts.of("review")


@pytest.mark.parametrize(
    ("fault", "of_reviews"), [(500, None), (403, None), (429, None), (None, "frozen"), (None, 504)]
)
@virtual
async def test_nothing_stands_while_the_api_server_answers(api, fault, of_reviews):
    async with api.gate() as gate:
        await admit(gate)
        api.fault, api.fault_of_reviews = fault, of_reviews
        assert await outcome(gate) == 503


@pytest.mark.parametrize(("revoked", "status"), [("users", 401), ("verbs", 403)])
@virtual
async def test_a_denial_removes_a_decision(api, revoked, status):
    async with api.gate() as gate:
        await admit(gate, WATCH)
        await asyncio.sleep(1)
        getattr(api, revoked).clear()
        assert await outcome(gate, WATCH) == status
        await asyncio.sleep(1)
        api.fault = 0
        assert [await outcome(gate, access) for access in (WATCH, LIST)] == [503, 503]


@pytest.mark.parametrize(("verbs", "status"), [({"watch", "list"}, 200), ({"watch"}, 503)])
@virtual
async def test_a_watcher_may_list_offline_only_if_upstream_said_so(api, verbs, status):
    api.verbs = verbs
    async with api.gate() as gate:
        await admit(gate, WATCH)
        await asyncio.sleep(1)
        api.fault = 0
        assert [await outcome(gate, a) for a in (WATCH, LIST, GET)] == [200, status, 503]


@virtual
async def test_no_token_is_kept_and_nothing_at_all_without_the_setting(api):
    async with api.gate() as gate:
        await admit(gate)
    kept = repr(api.facts.take(everything=True))
    assert ("alice" in kept, ALICE in kept) == (True, False)
    async with api.gate(0) as gate:
        await admit(gate, WATCH)
        api.fault = 0
        assert await outcome(gate, WATCH) == 503
        assert gate.reviews.counts["SubjectAccessReview", "allowed"] == 1
    assert not api.facts.take(everything=True)


@virtual
async def test_a_token_past_its_expiry_is_refused_even_from_the_cache(api, clock):
    api.users[token := jwt(clock.time() + 15)] = "carol"
    async with api.gate(auth_cache_ttl=600) as gate:
        await admit(gate, token=token)
        api.fault = 0
        assert [await outcome(gate, token=token) for _ in range(2)] == [200, 401]
        api.fault = None  # Our clock may be the one that is wrong.
        assert await outcome(gate, token=token) == 200


@pytest.mark.parametrize("token", ["a.b.c", "a..c", "a.e30.c", "a.W10.c", "a._w.c", jwt("soon")])
@virtual
async def test_a_token_that_only_looks_like_a_jwt_has_no_expiry(api, token):
    api.users[token] = "carol"
    async with api.gate() as gate:
        await admit(gate, token=token)
        api.fault = 0
        assert await outcome(gate, token=token) == 200


@virtual
async def test_setting_the_clock_back_does_not_prolong_a_decision(api, clock):
    async with api.gate() as gate:
        await admit(gate)
        api.fault = 0
        await asyncio.sleep(HOUR / 2)
        clock.shift -= HOUR / 2
        assert await outcome(gate) == 200
        await asyncio.sleep(HOUR / 2)
        assert await outcome(gate) == 503


@virtual
async def test_nothing_stands_after_a_boot_with_the_clock_behind_until_it_is_set(api, clock):
    async with api.gate() as gate:
        await admit(gate)
        await asyncio.sleep(HOUR / 2)
    api.fault = 0
    clock.shift -= HOUR / 4  # Still later than the decision.
    async with api.gate() as gate:
        assert await outcome(gate) == 503
        clock.shift += HOUR / 4
        assert await outcome(gate) == 200


@pytest.mark.parametrize("restarted", [False, True])
@virtual
async def test_a_clock_that_was_far_ahead_does_no_lasting_harm(api, clock, restarted):
    clock.shift += 1000 * HOUR
    async with contextlib.AsyncExitStack() as run:
        gate = await run.enter_async_context(api.gate())
        await admit(gate, LIST)
        clock.shift -= 1000 * HOUR
        if restarted:
            await run.aclose()
            gate = await run.enter_async_context(api.gate())
        assert await outcome(gate) == 200
    api.fault = 0
    async with api.gate() as gate:
        assert [await outcome(gate, access) for access in (GET, LIST)] == [200, 503]


@virtual
async def test_a_decision_is_renewed_but_not_at_every_review(api):
    writes = 0
    async with api.gate() as gate:
        for _ in range(400):
            await outcome(gate)
            writes += sum(kind == "review" for kind, _ in api.facts.take(everything=False))
        api.fault = 0
        await asyncio.sleep(0.9 * HOUR)
        assert await outcome(gate) == 200
    assert writes < 60  # Of 800 reviews.


@virtual
async def test_a_greedy_user_loses_its_own_decisions(api, monkeypatch):
    monkeypatch.setattr(standing, "_MAX_ENTRIES", 20)
    async with api.gate() as gate:
        await admit(gate)
        for i in range(100):
            await admit(gate, replace(GET, name=str(i)), "bob-secret")
            assert len(api.facts.of("review")) <= 20
        api.fault = 0
        assert await outcome(gate) == 200


@virtual
async def test_a_damaged_fact_allows_nothing(api):
    async with api.gate() as gate:
        await admit(gate)
    for key in list(api.facts.of("review")):
        api.facts.put("review", key, b'{"confirmed":"\xff')
    api.fault = 0
    async with api.gate() as gate:
        assert await outcome(gate) == 503


async def lifetime(gate, token=ALICE) -> float:
    began, ended = now(), asyncio.get_running_loop().create_future()
    with gate.stream(await admit(gate, WATCH, token)) as permit:
        permit.enforce(ended.set_result)
        await asyncio.wait([ended], timeout=10 * HOUR)
    return now() - began


@pytest.mark.parametrize(
    ("offline", "opened", "lasts"), [(HOUR, 0, HOUR), (100, 0, 360), (HOUR, HOUR - 100, 100)]
)
@virtual
async def test_a_stream_gets_the_longer_of_the_two_times_not_their_sum(api, offline, opened, lasts):
    async with api.gate(offline) as gate:
        await admit(gate, WATCH)
        api.fault = 0
        await asyncio.sleep(opened)
        assert lasts - 1 < await lifetime(gate) < lasts + 61


@virtual
async def test_a_stream_ends_with_its_token(api, clock):
    api.users[token := jwt(clock.time() + 1000)] = "carol"
    async with api.gate() as gate:
        await admit(gate, WATCH, token)
        api.fault = 0
        assert 999 < await lifetime(gate, token) < 1061


@virtual
async def test_a_stream_outlasts_the_start_of_a_returning_api_server(api):
    async with api.gate() as gate:
        await admit(gate, WATCH)
        for delay, fault in (0, 0), (HOUR / 2, 403), (HOUR / 2 + 130, None):
            asyncio.get_running_loop().call_later(delay, setattr, api, "fault", fault)
        assert await lifetime(gate) >= 10 * HOUR


def test_the_setting_needs_access_control():
    with pytest.raises(ConfigError, match="needs --auth=kubernetes"):
        Config(auth_offline=HOUR)
