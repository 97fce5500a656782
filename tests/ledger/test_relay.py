"""`muxd ledger`: who is served, what crosses the wire, and what a peer can make it do."""

import asyncio
import contextlib
import shutil
import signal

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from muxd import ledger
from muxd.api.ledger import Witness
from muxd.api.upstream import UpstreamError
from muxd.config import Address, Config, RelayConfig
from muxd.ledger.relayed import SERVICE_NAME
from muxd.ledger.v1 import ledger_pb2 as pb
from tests.cli.conftest import muxd, socket_path  # noqa: F401
from tests.harness.pki import Authority
from tests.harness.relay import Relay, port_of
from tests.harness.wait import until
from tests.ledger.rig import ANY_PORT, SECRET, UID, client_of, reading, route_to


@contextlib.asynccontextmanager
async def channel_to(url, *options, **settings):
    async with (
        route_to("relayed", url, **settings) as way,
        grpc.aio.insecure_channel(
            str(way["ledger"]), [("grpc.enable_http_proxy", 0), *options]
        ) as c,
    ):
        yield c


def follow(channel, after):
    request = pb.FollowRequest(after=after, secret=SECRET).SerializeToString()
    return channel.unary_stream(f"/{SERVICE_NAME}/Follow")(request)


async def test_no_name_or_value_crosses_the_wire(etcd):
    revision = etcd.put("/registry/secrets/shop/payroll", "hunter2")
    async with channel_to(etcd.url) as channel:
        call = follow(channel, revision - 1)
        sent = await call.read() + await call.read()
    assert [word for word in (b"secrets", b"shop", b"payroll", b"hunter2") if word in sent] == [
        b"secrets",
        b"shop",
    ]


async def test_a_witness_cannot_search_a_value(etcd):
    revision = etcd.put("/registry/secrets/shop/payroll", f"{UID} hunter2")
    async with client_of("relayed", etcd.url) as client:
        for text in ("hunter2", "", f"{UID} h"):
            with pytest.raises(UpstreamError, match="expected a UUID"):
                await client.holds(Witness("secrets", "shop/payroll", text, revision, revision))


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"\xff", "INVALID_ARGUMENT"),
        (pb.FollowRequest(secret=bytes(65)).SerializeToString(), "INVALID_ARGUMENT"),
        (pb.FollowRequest(secret=bytes(5000)).SerializeToString(), "RESOURCE_EXHAUSTED"),
        (pb.FollowRequest(after=2**64 - 1).SerializeToString(), "UNAVAILABLE"),
    ],
    ids=["malformed", "long secret", "large", "future"],
)
async def test_a_bad_request(etcd, data, code):
    async with channel_to(etcd.url) as channel:
        call = channel.unary_stream(f"/{SERVICE_NAME}/Follow")(data)
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await call.read()
        assert caught.value.code().name == code


async def test_a_reader_that_takes_nothing_gives_up_its_place(etcd, caplog):
    small = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)
    async with channel_to(etcd.url, *small, max_streams=1, write_timeout=0.1) as channel:
        idle = follow(channel, etcd.revision())
        await idle.read()
        assert "already serving 1 daemons" in await follow(channel, 1).details()

        def dropped():
            etcd.put(f"/registry/pods/{'n' * 100_000}/name")
            return "which took nothing" in caplog.text

        await until(dropped)
        assert await follow(channel, etcd.revision()).read()


async def test_health_follows_etcd(etcd, caplog, monkeypatch):
    monkeypatch.setattr("muxd.ledger.relay._CHECK_SECONDS", 0.02)
    async with Relay(port_of(etcd.url)) as path, channel_to(f"http://{path.address}") as channel:

        async def health():
            answer = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest()
            )
            return answer.status == answer.SERVING

        async def sick():
            return not await health()

        await until(health)
        path.die()
        path.cut()
        await until(sick)
        assert f"etcd at {path.address}: " in caplog.text
        path.revive()
        await until(health)


@pytest.mark.parametrize("unix", [False, True])
async def test_mutual_tls_follows_its_files(etcd, tmp_path, socket_path, caplog, unix):  # noqa: F811
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    serving, trusted = old.issue("relay"), shutil.copy(old.cert_file, tmp_path / "clients.crt")
    config = RelayConfig(
        etcd_servers=(etcd.url,),
        listen=Address(path=str(socket_path)) if unix else ANY_PORT,
        tls_cert_file=serving.cert_file,
        tls_private_key_file=serving.key_file,
        client_ca_file=trusted,
    )

    async def served(trusts=None, signed_by=None):
        files = (trusts.cert_file, *signed_by.issue("daemon")) if trusts else ()
        names = "ledger_cafile", "ledger_certfile", "ledger_keyfile"
        settings = dict(zip(names, files, strict=False))
        async with ledger.connect(Config(ledger=address, **settings)) as client:
            with contextlib.suppress(UpstreamError):
                return await client.revision() > 0
        return False

    async with ledger.serve(config) as address:
        assert await served(old, old)
        assert not await served(old, new)
        assert not await served(new, old)
        assert not await served()
        anonymous = grpc.ssl_channel_credentials(old.cert_file.read_bytes())
        options = ("grpc.enable_http_proxy", 0), ("grpc.default_authority", "localhost")
        async with grpc.aio.secure_channel(str(address), anonymous, options) as channel:
            assert await follow(channel, 1).code() == grpc.StatusCode.UNAVAILABLE

        renewed = new.issue("renewed")
        shutil.copy(renewed.cert_file, serving.cert_file)
        assert await served(old, old)
        assert "keeping the last good certificates" in caplog.text
        shutil.copy(renewed.key_file, serving.key_file)
        shutil.copy(new.cert_file, trusted)
        assert await served(new, new)
        assert not await served(new, old)


async def test_it_stops_on_sigterm_with_a_daemon_connected(muxd, etcd, socket_path):  # noqa: F811
    relay = await muxd("ledger", "--etcd-servers", etcd.url, "--listen", f"unix:{socket_path}")
    await relay.log_until("relaying")
    async with (
        ledger.connect(Config(ledger=Address(path=str(socket_path)))) as client,
        reading(client, etcd.revision()) as reader,
    ):
        await reader.until(etcd.put("key"))
        relay.process.send_signal(signal.SIGTERM)
        with pytest.raises(UpstreamError, match=f"^the relay at unix:{socket_path}: "):
            await reader.until(2**62)
    code, _, log = await relay.finish()
    assert (code, "Traceback" in log) == (0, False), log


async def test_bad_settings_exit_2(muxd, etcd, authority, sim, tmp_path):  # noqa: F811
    (cert, key), other_key = authority.issue("one"), authority.issue("other").key_file
    ca, missing = authority.cert_file, tmp_path / "missing"
    relay = f"ledger --etcd-servers={etcd.secure_url} --listen=127.0.0.1:0"
    serve = f"serve --kubeconfig={sim.write_kubeconfig(tmp_path / 'kubeconfig')}"
    serve += " --grpc-listen=127.0.0.1:0 --http-listen=127.0.0.1:0"
    tls = f"--tls-cert-file={cert} --tls-private-key-file"
    relayed = f"--ledger={etcd.secure_url[8:]} --ledger-certfile={cert} --ledger-cafile"
    cases = {
        f"{relay} --listen=:0": "any other needs mutual TLS",
        f"{relay} {tls}={other_key} --client-ca-file={ca}": "key values mismatch",
        f"{serve} --etcd-servers={etcd.secure_url} --etcd-cafile={key}": f"use {key} as a CA",
        f"{serve} {relayed}={ca} --ledger-keyfile={missing}": f"cannot read {missing}",
    }
    commands = [await muxd(*line.split()) for line in cases]
    messages = await asyncio.gather(*(command.failure(2) for command in commands))
    for message, expected in zip(messages, cases.values(), strict=True):
        assert expected in message
