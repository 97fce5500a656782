"""Which replica to call, with what token, and whether a failure is worth another attempt."""

from collections.abc import Sequence
from typing import NamedTuple

from muxd_client._credentials import TokenFile
from muxd_client._errors import MuxdError, UnauthenticatedError


class Attempt(NamedTuple):
    address: str
    metadata: tuple[tuple[str, str], ...]

    def __repr__(self) -> str:
        return f"Attempt({self.address!r})"  # Some tracebacks show locals, and this has the token.


class Replicas:
    """All calls stay with one replica until it fails, and then move to the next."""

    def __init__(self, addresses: Sequence[str], token: TokenFile | None) -> None:
        self.addresses = tuple(dict.fromkeys(addresses))
        self._token = token
        self._current = self.addresses[0]

    def in_turn(self) -> tuple[str, ...]:
        first = self.addresses.index(self._current)
        return self.addresses[first:] + self.addresses[:first]

    def attempt(self, address: str | None = None) -> Attempt:
        metadata = (("authorization", f"Bearer {self._token.current()}"),) if self._token else ()
        return Attempt(address or self._current, metadata)

    def failed(self, attempt: Attempt) -> None:
        # Several calls may report one outage, which must not skip a healthy replica.
        if attempt.address == self._current:
            following = self.addresses.index(attempt.address) + 1
            self._current = self.addresses[following % len(self.addresses)]

    def token_was_replaced(self, attempt: Attempt, error: MuxdError) -> bool:
        """A stream can outlive the token that opened it, which is no reason to give up."""
        return isinstance(error, UnauthenticatedError) and self.attempt(attempt.address) != attempt
