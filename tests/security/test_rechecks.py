"""Open streams last as long as their caller's access, and a little longer if nobody can say."""

import asyncio
import json
import time

import pytest
from grpc import StatusCode

from muxd.aio.tasks import Supervisor
from muxd.api.errors import Unavailable
from muxd.auth import cache
from muxd.hub import ResourceRead
from tests.harness.wait import until
from tests.security.callers import READ, code_of, configmaps
from tests.security.streams import KINDS, watching

QUICK = {"auth_recheck": 0.1, "auth_cache_ttl": 0.05}


async def test_revoking_access_ends_open_streams(secure, api, namespace, nobody, tenant):
    binding = await nobody.grant(READ, "configmaps")
    muxd = await secure(**QUICK)
    async with (
        watching(muxd, nobody.token, api, namespace) as revoked,
        watching(muxd, tenant.token, api, namespace) as kept,
    ):
        await api.request("DELETE", binding)
        await until(lambda: len(revoked.ended) == len(KINDS), 5)

        assert revoked.ended == {
            "grpc": "PERMISSION_DENIED",
            "memory": "closed",
            "upstream": "broken",
        }
        last = json.loads(revoked.received["memory"].splitlines()[-1])
        assert (last["type"], last["object"]["code"]) == ("ERROR", 403)
        await kept.deliver()
        assert not kept.ended


async def test_access_lost_while_a_source_syncs(secure, api, namespace, nobody, monkeypatch):
    binding = await nobody.grant(READ, "configmaps")
    muxd = await secure(auth_cache_ttl=0.05)
    path, serving = f"/api/v1/namespaces/{namespace}/configmaps", ResourceRead.serving

    async def is_denied() -> bool:
        return await code_of(muxd.watch(nobody.token, configmaps(namespace))) is not StatusCode.OK

    async def slowly(*arguments) -> None:
        await api.request("DELETE", binding)
        await until(is_denied)
        await serving(*arguments)

    monkeypatch.setattr(ResourceRead, "serving", slowly)
    assert (await muxd.http.ask(f"{path}?watch=1", nobody.token)).status == 403


async def test_streams_outlast_a_short_outage(secure, proxy, api, namespace, tenant):
    muxd = await secure(proxy.kubeconfig, **QUICK)

    def reviews() -> int:
        return sum(request.resource == "tokenreviews" for request in proxy.requests)

    async with watching(muxd, tenant.token, api, namespace) as streams:
        proxy.offline()
        before = reviews()
        await until(lambda: reviews() > before + 6)

        assert await code_of(muxd.list(tenant.token, configmaps(namespace))) is (
            StatusCode.UNAVAILABLE
        )
        path = f"/api/v1/namespaces/{namespace}/configmaps?resourceVersion=0"
        assert (await muxd.http.ask(path, tenant.token)).status == 503

        proxy.online()
        await streams.deliver(("grpc", "memory"))
        assert set(streams.ended) == {"upstream"}  # Its connection went with the API server.


async def test_streams_end_when_the_grace_period_does(secure, proxy, api, namespace, tenant):
    muxd = await secure(proxy.kubeconfig, auth_grace=1, **QUICK)
    async with watching(muxd, tenant.token, api, namespace) as streams:
        proxy.offline()
        began = time.monotonic()
        await until(lambda: streams.ended.keys() & {"grpc", "memory"}, 5)
        assert time.monotonic() - began > 0.7
        await until(lambda: len(streams.ended) == len(KINDS), 5)

        assert streams.ended["grpc"] == "UNAVAILABLE"
        assert b'"ERROR"' not in streams.received["memory"]  # So an informer keeps its cache.


async def test_a_caller_does_not_queue_for_ever_behind_stuck_reviews(monkeypatch):
    monkeypatch.setattr(cache, "_MAX_ASKING", 1)
    monkeypatch.setattr(cache, "_TURN_SECONDS", 0.01)
    answers, answered = cache.AnswerCache[bool](10, Supervisor()), asyncio.Event()
    stuck = asyncio.create_task(answers.get("first", answered.wait))
    queued = asyncio.create_task(answers.get("second", answered.wait))

    with pytest.raises(Unavailable):
        await asyncio.wait_for(queued, 5)
    answered.set()
    assert await stuck
    assert await answers.get("second", answered.wait)
