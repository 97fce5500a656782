"""Noticing a dead peer. A quiet watch sends nothing, so only the kernel can."""

import contextlib
import socket


def set_tcp_options(sock: socket.socket, **options: int) -> None:
    for name, value in options.items():
        with contextlib.suppress(AttributeError, OSError):  # Each platform has only some.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
