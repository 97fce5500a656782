"""The way to etcd, which the daemon and the relay share, and the relay's own settings."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from muxd.config import values
from muxd.config.address import Address
from muxd.config.schema import Setting, SettingError, require_together

_URL = re.compile(r"(?:http(s?)://([^/@]+?)/?|unix(s?)://(.+))")


class EtcdUrl(NamedTuple):
    address: Address
    tls: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        """As kube-apiserver's --etcd-servers has them. Raises ValueError."""
        if "@" in text:  # Not quoted, since it may hold a password.
            raise ValueError("expected a URL without a user: muxd signs in with --etcd-certfile")
        match = _URL.fullmatch(text)
        if match is None:
            raise values.expected("a URL such as https://10.0.0.1:2379", text)
        address = peer(match[2] or f"unix:{match[4]}")
        tls = bool(match[1] or match[3])
        if not (tls or address.is_local):
            raise values.expected("https://, or http:// on loopback", text)
        return cls(address, tls)


def peer(text: str) -> Address:
    """An address to connect to."""
    address = Address.parse(text)
    if not address.path and (not address.port or text.startswith(":")):
        raise values.expected("a host and a port", text)
    return address


def urls(text: str) -> tuple[str, ...]:
    found = tuple(dict.fromkeys(url.strip() for url in text.split(",")))
    for url in found:
        EtcdUrl.parse(url)
    return found


@dataclass(frozen=True, kw_only=True)
class EtcdConfig:
    etcd_servers: Annotated[
        tuple[str, ...],
        Setting(urls, "URL,...", "The cluster's etcd, to follow as a ledger of revisions."),
    ] = ()
    etcd_cafile: Annotated[
        Path | None, Setting(values.path, "FILE", "etcd's CA. Default: the public ones.")
    ] = None
    etcd_certfile: Annotated[
        Path | None, Setting(values.path, "FILE", "A client certificate for etcd.")
    ] = None
    etcd_keyfile: Annotated[Path | None, Setting(values.path, "FILE", "Its key.")] = None
    etcd_prefix: Annotated[
        str, Setting(values.name, "PREFIX", "As kube-apiserver has it. Default: /registry.")
    ] = "/registry"

    def __post_init__(self) -> None:
        problem = "a client certificate and its key go together"
        require_together(self, problem, "etcd_certfile", "etcd_keyfile")


@dataclass(frozen=True, kw_only=True)
class RelayConfig(EtcdConfig):
    """The settings of `muxd ledger`."""

    listen: Annotated[
        Address,
        Setting(Address.parse, "ADDR", "host:port or unix:PATH. Default: 127.0.0.1:7090."),
    ] = field(default=Address(host="127.0.0.1", port=7090))
    tls_cert_file: Annotated[
        Path | None,
        Setting(values.path, "FILE", "Serve TLS with this PEM chain, reloaded on change."),
    ] = None
    tls_private_key_file: Annotated[Path | None, Setting(values.path, "FILE", "Its key.")] = None
    client_ca_file: Annotated[
        Path | None, Setting(values.path, "FILE", "Serve only daemons that this CA has signed.")
    ] = None
    max_streams: Annotated[
        int, Setting(values.integer(1, 10_000), "N", "Daemons served at once. Default: 32.")
    ] = 32
    # A daemon is dropped once it has taken nothing for this long.
    write_timeout: Annotated[float, Setting(values.duration("100ms", "1h"))] = 10.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.etcd_servers:
            raise SettingError("etcd_servers", "expected etcd's URLs")
        problem = "mutual TLS needs a certificate, its key and the clients' CA"
        require_together(self, problem, "tls_cert_file", "tls_private_key_file", "client_ca_file")
        if not (self.listen.is_local or self.client_ca_file):
            raise SettingError(
                "listen",
                f"expected a loopback address or unix:PATH, found '{self.listen}' "
                "(any other needs mutual TLS: --tls-cert-file and --client-ca-file)",
            )
