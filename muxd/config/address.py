"""Where a server listens: a TCP port or a Unix socket."""

import ipaddress
import os
import re
from dataclasses import dataclass
from typing import Self

from muxd.config.values import expected

_TCP = re.compile(
    r"(?:\[(?P<ipv6>[\w:.%-]{1,99})]|(?P<host>[\w.-]{,253})):(?P<port>\d{1,5})", re.ASCII
)
_MAX_PATH_BYTES = 107  # sockaddr_un.sun_path, less its NUL


@dataclass(frozen=True, slots=True, kw_only=True)
class Address:
    host: str = ""
    port: int = 0  # Zero means any free port.
    path: str = ""  # Empty for TCP.

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `host:port`, `[::1]:port` or `unix:PATH`. Raises ValueError."""
        if text.startswith("unix:"):
            path = re.sub(r"^unix:(/{2,}(?=/))?", "", text)  # gRPC also writes unix:///PATH.
            if not path.isprintable() or not 0 < len(os.fsencode(path)) <= _MAX_PATH_BYTES:
                raise expected(f"a socket path of 1 to {_MAX_PATH_BYTES} bytes", path)
            return cls(path=path)
        match = _TCP.fullmatch(text)
        if match is None or (match["ipv6"] and _ip(match["ipv6"]) is None):
            raise expected("host:port, [::1]:port or unix:PATH", text)
        if int(match["port"]) > 65535:
            raise expected("a port up to 65535", match["port"])
        # As in Go, no host means every interface.
        return cls(host=match["ipv6"] or match["host"] or "0.0.0.0", port=int(match["port"]))

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        if self.path or self.host.lower() == "localhost":
            return True
        ip = _ip(self.host)
        return ip is not None and ip.is_loopback

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
