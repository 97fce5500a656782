"""Every SDK against a scripted server, for what the daemon cannot be made to do on cue."""

import asyncio

import pytest
from grpc import StatusCode

from muxd_client.v1 import muxd_pb2 as pb
from tests.client.standin import StandIn, batch, change, notice, opening
from tests.harness.pki import Authority
from tests.harness.wait import until
from tests.sdk.remote import Refused

CM = ["configmaps"]
EMPTY = pb.ListResponse(revision=1)


async def test_a_reset_in_the_middle_of_a_snapshot_shows_nothing_of_it(sdk):
    finish = asyncio.Event()
    stream = [
        opening(*CM),
        batch(change("ADDED", "old", 1), notice("SYNCED", 1), cursor="start"),
        batch(notice("RESET"), change("ADDED", "phantom", 2)),
        batch(notice("RESET"), change("ADDED", "new", 3)),
        batch(pb.Event(type="EVENT_TYPE_STATUS", resource=CM[0], state="SOURCE_STATE_STALE")),
        finish,
        batch(notice("SYNCED", 4)),
        asyncio.Event(),
    ]
    async with StandIn(stream) as server:
        await sdk("connect", servers=[server.address])
        await sdk.mirror(CM)
        await sdk.becomes_stale("configmaps")
        assert ((await sdk("dump"))["revision"], await sdk.names()) == (1, {"old"})
        finish.set()
        await sdk.wait_for(4)
        assert await sdk.names() == {"new"}
        assert sorted(await sdk.changes(3)) == [
            ("ADDED", "new"),
            ("ADDED", "old"),
            ("DELETED", "old"),
        ]


async def test_a_revision_split_between_streams_is_applied_whole(sdk):
    def expired(name):
        return change("DELETED", name, 5, resource="events", cursor=f"after-{name}")

    snapshot = [change("ADDED", name, 1, resource="events") for name in "ab"]
    first = [opening("events"), batch(*snapshot, notice("SYNCED", 4)), batch(expired("a"))]
    finish = asyncio.Event()
    second = [opening("events"), finish, batch(expired("b"), notice("BOOKMARK", 5))]
    async with StandIn(first, second) as server:
        await sdk("connect", servers=[server.address])
        await sdk.mirror(["events"])
        await until(lambda: len(server.requests) == 2)
        assert server.requests[1].cursor == "after-a"
        assert ((await sdk("dump"))["revision"], await sdk.names()) == (4, {"a", "b"})
        finish.set()
        await sdk.wait_for(5)
        assert await sdk.names() == set()


async def test_exhaustion_is_retried_and_a_refused_token_is_not(sdk):
    streams = [(StatusCode.RESOURCE_EXHAUSTED, "busy")], [(StatusCode.UNAUTHENTICATED, "who?")]
    async with StandIn(*streams) as server:
        await sdk("connect", servers=[server.address])
        await sdk("watch", resources=CM)
        with pytest.raises(Refused, match="UNAUTHENTICATED") as refusal:
            await sdk.read(1)
    assert not refusal.value.retryable


async def test_tls_and_a_rotated_token(sdk, tmp_path):
    authority, token = Authority(tmp_path, "ca"), tmp_path / "token"
    token.write_text("first\n")
    expire = asyncio.Event()
    streams = (
        [opening(*CM), batch(notice("SYNCED", 1)), expire, (StatusCode.UNAUTHENTICATED, "expired")],
        [opening(*CM), batch(change("ADDED", "a", 2, cursor="c2")), asyncio.Event()],
    )
    async with StandIn(*streams, EMPTY, tls=authority.issue("muxd")) as server:
        await sdk(
            "connect", servers=[server.address], ca_file=authority.cert_file, token_file=token
        )
        await sdk.mirror(CM)
        token.write_text("rotated\n")
        expire.set()
        await sdk.wait_for(2)
        await sdk("list", resources=CM)
    assert server.tokens == ["Bearer first", "Bearer rotated", "Bearer rotated"]


async def test_the_certificate_is_checked(sdk, tmp_path):
    trusted, other = Authority(tmp_path, "ca"), Authority(tmp_path, "other")
    async with StandIn(EMPTY, tls=trusted.issue("muxd")) as server:

        async def call(ca, name):
            await sdk("connect", servers=[server.address], ca_file=ca.cert_file, server_name=name)
            return await sdk("list", resources=CM)

        for wrong in (other, "localhost"), (trusted, "muxd.example"):
            with pytest.raises(Refused, match="UNAVAILABLE"):
                await call(*wrong)
        assert not server.requests
        assert (await call(trusted, "localhost"))["revision"] == 1


async def test_a_token_never_leaves_the_machine_in_the_clear(sdk, tmp_path):
    """`connect` does not dial, so the address is only ever looked at."""
    (token := tmp_path / "token").write_text("secret")
    with pytest.raises(Refused, match="TLS"):
        await sdk("connect", servers=["muxd.invalid:7070"], token_file=token)
