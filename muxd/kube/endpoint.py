"""Where the API server is and why we trust it. Nothing here says who we are."""

import contextlib
import ipaddress
import os
import ssl
import tempfile
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import SplitResult, urlsplit

from muxd.api.upstream import CredentialsError


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    url: str  # Without userinfo or a final slash. It may have a path.
    authority: bytes = field(default=b"", repr=False)  # PEM. Empty: the system's authorities.
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)  # It may hold a password.

    def tls(self, certificate: bytes = b"", key: bytes = b"") -> ssl.SSLContext:
        """Make a context that trusts the server, and is anonymous unless given a certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts intermediates too.
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority:
            try:
                context.load_verify_locations(cadata=self.authority.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise CredentialsError("certificate-authority holds no PEM certificate") from None
        elif self.url.startswith("https:"):
            context.load_default_certs()
        if certificate or key:
            _present(context, certificate, key)
        return context


def parse_url(key: str, text: str) -> SplitResult:
    """Check a URL from a kubeconfig. Errors do not quote it, as it may hold a password."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text)
        well_formed = url.hostname and url.port != 0 and not (url.query or url.fragment)
        if url.scheme in ("http", "https") and well_formed and " " not in text:
            return url
    raise CredentialsError(f"{key} must be a URL like https://host:port or http://host:port")


def proxy_from_environment(server: SplitResult) -> str | None:
    """Follow HTTPS_PROXY and NO_PROXY as Go does. aiohttp knows no address ranges."""
    settings = urllib.request.getproxies_environment()
    proxy = settings.get(server.scheme)
    exempt = ["localhost", "127.0.0.0/8", "::1", *settings.get("no", "").split(",")]
    if not proxy or any(_covers(rule.strip().lower(), server) for rule in exempt):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    return parse_url(f"${server.scheme.upper()}_PROXY", proxy).geturl()


def _covers(rule: str, server: SplitResult) -> bool:
    host = server.hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    suffix = "." + rule.lstrip("*.")
    return rule == "*" or any(
        f".{name}".endswith(suffix) for name in (host, f"{host}:{server.port}")
    )


def _present(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    def no_password() -> str:  # OpenSSL would otherwise prompt on the terminal.
        raise CredentialsError("the client key is encrypted, which is not supported")

    if not (certificate and key):
        raise CredentialsError("a client certificate and a client key must be given together")
    try:
        with nameless_file(certificate) as certificate_path, nameless_file(key) as key_path:
            context.load_cert_chain(certificate_path, key_path, no_password)
    except ssl.SSLError as error:
        cause = (error.reason or "not in PEM format").replace("_", " ").lower()
        raise CredentialsError(f"the client certificate and key are unusable: {cause}") from None
    except OSError as error:
        raise CredentialsError(f"cannot load the client certificate: {error.strerror}") from None


@contextlib.contextmanager
def nameless_file(content: bytes) -> Iterator[str]:
    """`ssl` takes keys only by path. This one is in no directory, so a crash leaves nothing."""
    in_memory = hasattr(os, "memfd_create")
    with (
        os.fdopen(os.memfd_create("pem"), "w+b") if in_memory else tempfile.TemporaryFile() as file
    ):
        file.write(content)
        file.seek(0)
        yield f"/dev/fd/{file.fileno()}"
