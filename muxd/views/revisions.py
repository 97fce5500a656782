"""A view's revisions: `input revision * 10^8 + ordinal * 10^3 + tag`.

One input revision can change many outputs, and a client may disconnect between any two, so each
change has an ordinal. During a rollout replicas run different functions, so each has a tag.
Clients store these numbers: the formula and the tag's hash must not change.
"""

import zlib
from collections.abc import Iterable

from muxd.api.record import MAX_REVISION

ORDINALS = 100_000
_TAGS = 1000
_SPAN = ORDINALS * _TAGS
MAX_INPUT_REVISION = MAX_REVISION // _SPAN - 1


def make_tag(code_version: str, attached: Iterable[str]) -> int:
    return zlib.crc32("\0".join([code_version, *sorted(attached)]).encode()) % _TAGS


def view_revision(input_revision: int, tag: int, *, remaining: int = 0) -> int:
    """With no changes of the input revision remaining, it stands for all of that revision."""
    return input_revision * _SPAN + (ORDINALS - 1 - remaining) * _TAGS + tag


def input_revision(revision: int) -> int:
    return revision // _SPAN


def retag(revision: int, tag: int) -> int:
    return revision - revision % _TAGS + tag
