"""Sorts resources into revision domains, by the test that the daemon makes."""

import asyncio
from dataclasses import dataclass

from muxd.api.upstream import UpstreamError
from muxd.doctor.report import Finding
from muxd.kube.collection import Collection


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


async def _share(a: Member, b: Member) -> bool | None:
    one_group = a.collection.resource.group == b.collection.resource.group
    if (a.aggregated or b.aggregated) and not one_group:
        return False
    try:
        before = await a.collection.revision()
        between = await b.collection.revision()
        return before <= between <= await a.collection.revision()
    except UpstreamError as error:
        b.finding.notes.append(f"it could not be compared with {a.finding.source}: {error}")
        return None
