"""The serving certificate, read again when it changes. Open connections are not touched."""

import asyncio
import logging
import ssl
from pathlib import Path

from muxd.config import ConfigError
from muxd.kube.endpoint import nameless_file

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class Certificate:
    def __init__(self, certificate_file: Path, key_file: Path) -> None:
        self._files = certificate_file, key_file
        # A context keeps one certificate for each kind of key, and cannot forget any. So each
        # pair gets its own, and this one only hands connections over.
        self.context = _new_context()
        self.context.sni_callback = self._hand_over
        self.pair = (b"", b"")  # The chain and its key, as PEM. Replaced whole: threads read it.
        self.error = ""  # Why the files as they are now cannot be used.
        self._reload()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if self._reload():
                    log.info("serving the new certificate in %s", self._files[0])
                self.error = ""
            except ConfigError as error:
                if str(error) != self.error:
                    log.warning("keeping the last good certificate: %s", error)
                self.error = str(error)

    def _reload(self) -> bool:
        try:
            pair = self._files[0].read_bytes(), self._files[1].read_bytes()
        except OSError as error:
            raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
        if pair == self.pair and all(pair):
            return False
        context = _new_context()
        try:
            with nameless_file(pair[0]) as chain, nameless_file(pair[1]) as key:
                context.load_cert_chain(chain, key, password=b"")
        except ssl.SSLError as error:
            cause = (error.reason or "not unencrypted PEM").replace("_", " ").lower()
            raise ConfigError(f"cannot use {self._files[0]} with its key: {cause}") from None
        self._current, self.pair = context, pair
        return True

    def _hand_over(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        """Called in every handshake, whether or not the client names a server."""
        connection.context = self._current


def _new_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    return context
