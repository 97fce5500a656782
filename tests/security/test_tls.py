"""The serving certificate can change under open streams."""

import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from muxd.auth import tls
from tests.harness.wait import until
from tests.security.streams import watching

KEYS = {
    "same kind of key": lambda: ec.generate_private_key(ec.SECP256R1()),
    "another kind of key": lambda: rsa.generate_private_key(65537, 2048),
}


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(tls, "_POLL_SECONDS", 0.02)


def self_signed(key) -> tuple[bytes, bytes]:
    name, now = x509.Name.from_rfc4514_string("CN=renewed"), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    return (
        builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


async def served(daemon, version=ssl.TLSVersion.TLSv1_3) -> set[bytes]:
    """The certificates that new connections get, with and without a server name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])
    found = set()
    for address, protocol in (daemon.grpc_address, "h2"), (daemon.http_address, "http/1.1"):
        for name in "", "localhost":
            _, writer = await asyncio.open_connection(
                address.host, address.port, ssl=context, server_hostname=name
            )
            connection = writer.get_extra_info("ssl_object")
            assert connection.selected_alpn_protocol() == protocol
            found.add(ssl.DER_cert_to_PEM_cert(connection.getpeercert(binary_form=True)).encode())
            writer.transport.abort()
    return found


@pytest.mark.parametrize("kind", KEYS)
async def test_rotation_drops_no_stream(kind, secure, serving, api, namespace, tenant, caplog):
    muxd = await secure()
    old = serving.cert_file.read_bytes()
    chain, key = self_signed(KEYS[kind]())

    async def is_renewed() -> bool:
        return await served(muxd.daemon) == {chain}

    async with watching(muxd, tenant.token, api, namespace) as streams:
        # Half a certificate, and then a whole one that is still beside the old key.
        for written in chain[: len(chain) // 2], chain:
            caplog.clear()
            serving.cert_file.write_bytes(written)
            await until(lambda: "keeping the last good certificate" in caplog.text, 5)
            assert await served(muxd.daemon) == {old}

        serving.key_file.write_bytes(key)
        await until(is_renewed, 5)
        assert await served(muxd.daemon, ssl.TLSVersion.TLSv1_2) == {chain}
        await streams.deliver()
        assert not streams.ended
