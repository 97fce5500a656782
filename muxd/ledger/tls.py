"""Both ends of mutual TLS, from files that may be replaced at any time."""

import logging
import ssl
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from muxd.config import ConfigError

log = logging.getLogger(__name__)

_Pems = tuple[bytes | None, ...]


class TlsFiles(NamedTuple):
    authority: Path | None
    chain: Path | None
    key: Path | None

    def client_credentials(self) -> grpc.ChannelCredentials:
        """From the files as they are now. Raises ConfigError."""
        authority, chain, key = self._read()
        self._check()
        return grpc.ssl_channel_credentials(authority, key, chain)

    def server_credentials(self) -> grpc.ServerCredentials:
        """They follow the files, and require a client certificate. Raises ConfigError."""
        served, complaint = self._read(), ""

        def configuration(pems: _Pems) -> grpc.ServerCertificateConfiguration:
            self._check()
            authority, chain, key = (pem or b"" for pem in pems)
            return grpc.ssl_server_certificate_configuration([(key, chain)], authority)

        def fetch() -> Any:
            """gRPC calls this from its own threads, before each handshake."""
            nonlocal served, complaint
            try:
                pems = self._read()
                changed = configuration(pems) if pems != served else None
            except ConfigError as error:
                if str(error) != complaint:
                    log.warning("keeping the last good certificates: %s", error)
                complaint = str(error)
                return None
            served, complaint = pems, ""
            return changed

        return grpc.dynamic_ssl_server_credentials(
            configuration(served), fetch, require_client_authentication=True
        )

    def _read(self) -> _Pems:
        try:
            return tuple(file.read_bytes() if file else None for file in self)
        except OSError as error:
            raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None

    def _check(self) -> None:
        """gRPC takes any bytes, and then fails each handshake without saying why."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            what = f"{self.authority} as a CA"
            if self.authority:
                context.load_verify_locations(self.authority)
            what = f"{self.chain} with its key"
            if self.chain:
                context.load_cert_chain(self.chain, self.key, password=b"")
        except OSError as error:
            reason = error.reason if isinstance(error, ssl.SSLError) else error.strerror
            cause = (reason or "not unencrypted PEM").replace("_", " ").lower()
            raise ConfigError(f"cannot use {what}: {cause}") from None
