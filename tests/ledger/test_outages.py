"""Every failure is an error that names the server, and the next attempt goes elsewhere."""

import asyncio
import contextlib
import shutil
import time

import pytest

from muxd.api.ledger import Witness
from muxd.api.upstream import UpstreamError
from tests.harness.etcd import Etcd
from tests.harness.pki import Authority
from tests.harness.process import free_ports
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until
from tests.ledger.rig import QUICK, UID, client_of, entry, etcd_in, reading


async def answers(client):
    with contextlib.suppress(UpstreamError):
        return await client.revision()


async def test_members_fail_one_by_one(tmp_path):
    peer_urls = [f"http://127.0.0.1:{port}" for port in free_ports(3)]
    members = [
        Etcd("3.6", tmp_path / f"etcd{n}", *QUICK, peer_urls=peer_urls, member=n) for n in range(3)
    ]
    first, second, third = members
    async with contextlib.AsyncExitStack() as stack:
        await asyncio.gather(*(stack.enter_async_context(each.running()) for each in members))
        client = await stack.enter_async_context(client_of("direct", first.url, second.url))
        async with reading(client, 1) as reader:
            await reader.until(third.put("/registry/pods/a/before"))
            first.stop()
            with pytest.raises(UpstreamError, match=f"^etcd at {first.url[7:]}: "):
                await reader.until(2**62)

        await until(lambda: answers(client))
        missed = third.put("/registry/pods/a/missed")
        async with reading(client, reader.through) as reader:
            assert await reader.until(missed) == [entry(missed, "pods", "a", "missed")]
            # The member that is left cannot know what the others may have written.
            third.stop()
            with pytest.raises(UpstreamError, match="no leader"):
                await reader.until(2**62)
        with pytest.raises(UpstreamError, match="no leader"):
            await client.revision()


async def test_a_server_that_is_away_is_passed_over(route, etcd):
    async with Relay(port_of(etcd.url)) as a, Relay(port_of(etcd.url)) as b:
        a.die()
        async with client_of(route, f"http://{a.address}", f"http://{b.address}") as client:
            async with reading(client, etcd.revision()) as reader:
                await reader.until(etcd.put("key"))
            b.die()
            b.cut()
            with pytest.raises(UpstreamError) as caught:
                await client.revision()
            assert all(f"etcd at {path.address}: " in str(caught.value) for path in (a, b))


async def test_a_silent_server_times_out_and_is_left(etcd):
    async with (
        Relay(port_of(etcd.url)) as path,
        client_of("direct", f"http://{path.address}", etcd.url) as client,
    ):
        await client.revision()
        path.die()
        failures = await asyncio.gather(
            client.revision(),
            client.holds(Witness("pods", "a/b", UID, 1, 1)),
            return_exceptions=True,
        )
        assert {str(each) for each in failures} == {f"etcd at {path.address}: no answer in time"}
        assert await client.revision() == etcd.revision()


async def test_a_compaction_that_overtakes_a_watch(tmp_path):
    with etcd_in(tmp_path) as etcd:
        async with client_of("direct", etcd.url) as client, reading(client, 1) as reader:
            # More than flow control and etcd's queue for one watch can hold.
            for _ in range(10):
                etcd.put("/registry/secrets/a/large", bytes(1_000_000))
            for _ in range(200):
                last = etcd.put("/registry/secrets/a/small")
            etcd.compact()
            with pytest.raises(UpstreamError, match=f"compacted at revision {last}"):
                await reader.until(last)


async def test_certificates_are_read_again_for_each_connection(etcd, authority, tmp_path):
    mine = Authority(tmp_path, "stranger").issue("muxd")
    tls = {"etcd_certfile": mine.cert_file, "etcd_keyfile": mine.key_file}
    async with client_of("direct", etcd.secure_url, etcd_cafile=authority.cert_file, **tls) as c:
        with pytest.raises(UpstreamError, match=f"^etcd at {etcd.secure_url[8:]}: "):
            await c.revision()
        renewed = authority.issue("muxd")
        shutil.copy(renewed.cert_file, mine.cert_file)
        with pytest.raises(UpstreamError, match="with its key: key values mismatch"):
            await c.revision()
        shutil.copy(renewed.key_file, mine.key_file)
        assert await c.revision() == etcd.revision()


async def test_an_etcd_that_another_authority_signed(etcd, authority, tmp_path):
    cert_file, key_file = authority.issue("muxd")
    tls = {"etcd_certfile": cert_file, "etcd_keyfile": key_file}
    tls["etcd_cafile"] = Authority(tmp_path, "other").cert_file
    async with client_of("direct", etcd.secure_url, **tls) as client:
        with pytest.raises(UpstreamError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.revision()


async def test_loopback_goes_past_the_environments_proxy(etcd, monkeypatch):
    async with Relay(port_of(etcd.url)) as proxy:
        proxy.die()
        monkeypatch.setenv("grpc_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_grpc_proxy", "example.invalid")
        async with client_of("relayed", etcd.url) as client:
            assert await client.revision() == etcd.revision()


async def test_a_busy_loop_takes_a_backlog_in_few_passes(route, etcd):
    """Each pass computes for 20 ms, which also keeps other threads from the interpreter."""
    loop, passes = asyncio.get_running_loop(), 0

    def compute():
        nonlocal passes, timer
        passes, end = passes + 1, time.perf_counter() + 0.02
        while time.perf_counter() < end:
            pass
        timer = loop.call_soon(compute)

    async with client_of(route, etcd.url) as client, reading(client, etcd.revision()) as reader:
        revisions = [etcd.put("/registry/leases/a/b", bytes(5000)) for _ in range(500)]
        timer = loop.call_soon(compute)
        try:
            assert [each.revision for each in await reader.until(revisions[-1])] == revisions
        finally:
            timer.cancel()
    assert passes < 100  # A message at a time takes more than a pass for each.
