"""Who is asking, and for what. The hub asks before it starts any work on a caller's behalf."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """What Kubernetes authorizes: a verb on a resource, or on a path."""

    verb: str
    path: str = ""
    group: str = ""
    version: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""
    labels: str = ""
    fields: str = ""


class Caller:
    """One who may do whatever muxd may."""

    token = ""  # To forward requests with, in place of muxd's own credentials.
    user = ""  # Empty where callers cannot be told apart.

    def __init__(self, description: str) -> None:
        self.description = description

    async def require(self, access: Access) -> None:
        """Raises Denied, or Unavailable if it cannot be decided."""

    async def recheck(self) -> None:
        """Ask again about all that it was granted. Raises Unauthenticated too."""
