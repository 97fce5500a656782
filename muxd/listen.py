"""Checks that an address is free, so that a clash is one clear line and not a silent takeover."""

import errno
import socket
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from muxd.config import Address


class StartError(Exception):
    """The daemon cannot start. The message is one line."""


class Listener(NamedTuple):
    address: Address
    stop_accepting: Callable[[], None]  # Refuse new requests, and let open ones go on.


def bind(address: Address, purpose: str) -> socket.socket:
    """A socket bound to the address, with no one else's listener displaced."""
    family = socket.AF_UNIX if address.path else socket.AF_INET
    listener = socket.socket(socket.AF_INET6 if ":" in address.host else family)
    try:
        if address.path:
            _remove_if_abandoned(Path(address.path))
            listener.bind(address.path)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address.host, address.port))
    except OSError as error:
        listener.close()
        cause = (error.strerror or str(error)).lower()
        raise StartError(f"cannot listen for {purpose} on {address}: {cause}") from None
    return listener


def address_of(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(path=name) if isinstance(name, str) else Address(host=name[0], port=name[1])


def _remove_if_abandoned(path: Path) -> None:
    """A killed daemon leaves its socket file behind. Anything else there is not ours to remove."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()
