"""Revisions past 64 bits, which travel in decimal in their field's "wide_" twin."""

from typing import Any, Protocol

_MAX_NARROW = 2**64 - 1


class _Message(Protocol):
    @property
    def revision(self) -> int: ...
    @property
    def wide_revision(self) -> str: ...


def revision_of(message: _Message) -> int:
    return message.revision or int(message.wide_revision or 0)


def fields(**revisions: int | None) -> dict[str, Any]:
    """The twin is used only where it must be, since an older muxd would ignore it."""
    return dict(
        (f"wide_{name}", str(revision)) if revision > _MAX_NARROW else (name, revision)
        for name, revision in revisions.items()
        if revision is not None
    )
