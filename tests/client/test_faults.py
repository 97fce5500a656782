"""The client against servers that misbehave."""

import asyncio

import pytest
from grpc import StatusCode

import muxd_client
from muxd_client import AsyncClient, MuxdError
from muxd_client.v1 import muxd_pb2 as pb
from tests.client.standin import StandIn, added, batch
from tests.harness.wait import until


async def test_a_watch_resumes_however_its_stream_ends():
    streams = (
        [batch(added("a"))],
        [(StatusCode.UNAVAILABLE, "stopping")],
        [batch(added("b")), (StatusCode.CANCELLED, "draining")],
        [batch(added("c"))],
    )
    told = []
    async with StandIn(*streams) as server, AsyncClient(server.address) as client:
        watch = client.watch(
            "cm",
            now=True,
            on_connect=lambda: told.append("up"),
            on_disconnect=lambda error: told.append(str(error).split()[-1]),
        )
        assert [(await anext(watch)).cursor for _ in range(3)] == ["a", "b", "c"]
    starts = [(request.now, request.cursor) for request in server.requests]
    assert starts == [(True, ""), (False, "a"), (False, "a"), (False, "b")]
    assert told == ["up", "stream", "stopping", "up", "draining", "up"]


async def test_what_on_disconnect_raises_reaches_the_reader(tmp_path):
    def give_up(error):
        raise error

    async with AsyncClient(f"unix:{tmp_path}/none") as client:
        with pytest.raises(muxd_client.UnavailableError, match=r"cannot reach muxd at .*no such"):
            await anext(client.watch("cm", on_disconnect=give_up))


@pytest.mark.parametrize(
    ("code", "kind", "retryable"),
    [
        (StatusCode.INVALID_ARGUMENT, muxd_client.InvalidArgumentError, False),
        (StatusCode.NOT_FOUND, muxd_client.NotFoundError, False),
        (StatusCode.PERMISSION_DENIED, muxd_client.PermissionDeniedError, False),
        (StatusCode.FAILED_PRECONDITION, muxd_client.FailedPreconditionError, False),
        (StatusCode.OUT_OF_RANGE, muxd_client.OutOfRangeError, False),
        (StatusCode.UNAVAILABLE, muxd_client.UnavailableError, True),
        (StatusCode.UNAUTHENTICATED, muxd_client.UnauthenticatedError, False),
        (StatusCode.RESOURCE_EXHAUSTED, muxd_client.ResourceExhaustedError, True),
        (StatusCode.DATA_LOSS, MuxdError, False),
    ],
)
async def test_errors_are_typed(code, kind, retryable):
    async with StandIn((code, "why")) as server, AsyncClient(server.address) as client:
        with pytest.raises(MuxdError, match=r"^why$") as caught:
            await client.list("cm")
    assert (type(caught.value), caught.value.retryable) == (kind, retryable)


async def test_a_call_has_a_deadline():
    async with StandIn() as server, AsyncClient(server.address, timeout=0.05) as client:
        with pytest.raises(muxd_client.DeadlineExceededError, match="did not answer in time"):
            await client.status()


def page(name, token=""):
    return pb.ListResponse(objects=[pb.Object(name=name)], next_page_token=token)


EXPIRED = (StatusCode.OUT_OF_RANGE, "expired")


async def test_a_list_starts_again_when_its_revision_expires():
    answers = (page("old", "t"), EXPIRED, page("a", "u"), page("b"))
    async with StandIn(*answers) as server, AsyncClient(server.address) as client:
        assert [item.name for item in (await client.list("cm")).objects] == ["a", "b"]
    assert [request.page_token for request in server.requests] == ["", "t", "", "u"]


async def test_a_list_that_keeps_expiring_fails():
    answers = (page("a", "t"), EXPIRED) * 3
    async with StandIn(*answers) as server, AsyncClient(server.address) as client:
        with pytest.raises(muxd_client.OutOfRangeError):
            await client.list("cm")


@pytest.mark.parametrize("streams", [[], [[]] * 100], ids=["reading", "backing off"])
async def test_closing_ends_a_waiting_reader(streams):
    async with StandIn(*streams) as server:
        async with AsyncClient(server.address) as client:
            reader = asyncio.ensure_future(anext(client.watch("cm"), "ended"))
            await until(lambda: server.requests)
        assert await reader == "ended"
        with pytest.raises(MuxdError, match="closed"):
            await client.status()


async def test_a_local_address_ignores_the_environments_proxy(monkeypatch):
    async with StandIn(pb.StatusResponse(version="1")) as server, StandIn() as not_a_proxy:
        monkeypatch.setenv("grpc_proxy", f"http://{not_a_proxy.address}")
        for name in ("no_grpc_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        async with AsyncClient(server.address) as client:
            assert (await client.status()).version == "1"
