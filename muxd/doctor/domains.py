"""Sorts resources into revision domains, by the test that the daemon makes."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from muxd.api.upstream import UpstreamError
from muxd.core.need import TRAILING_SECONDS
from muxd.doctor.report import Finding
from muxd.kube.collection import Collection

_Read = Callable[[], Awaitable[int]]


@dataclass(frozen=True, slots=True)
class Member:
    finding: Finding
    collection: Collection
    aggregated: bool


async def number_domains(members: list[Member]) -> None:
    number = 0
    while members:
        number += 1
        first, *rest = members
        first.finding.domain = number
        verdicts = await asyncio.gather(*(_share(first, other) for other in rest))
        members = []
        for other, shared in zip(rest, verdicts, strict=True):
            if shared:
                other.finding.domain = number
            elif shared is False:
                members.append(other)


async def disparity(a: _Read, b: _Read) -> tuple[int, int] | None:
    """A revision of each, if they are those of two stores. A read may trail for a moment."""
    for pause in (0, TRAILING_SECONDS):
        await asyncio.sleep(pause)
        before, between, after = await a(), await b(), await a()
        if before <= between <= after:
            return None
    return after, between


async def _share(a: Member, b: Member) -> bool | None:
    one_group = a.collection.resource.group == b.collection.resource.group
    if (a.aggregated or b.aggregated) and not one_group:
        return False
    try:
        return not await disparity(a.collection.revision, b.collection.revision)
    except UpstreamError as error:
        b.finding.notes.append(f"it could not be compared with {a.finding.source}: {error}")
        return None
