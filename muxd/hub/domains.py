"""Joins sources into one revision domain, when someone first wants them ordered.

No Kubernetes API says which resources share an etcd, so muxd measures it.
"""

import asyncio
from typing import Protocol

from muxd.api.errors import HubError, Unordered
from muxd.api.upstream import UpstreamError
from muxd.hub.runner import Runner
from muxd.upstream.pacing import Backoff


class Applicant(Protocol):
    @property
    def closed(self) -> bool: ...

    def wake(self) -> None: ...

    def fail(self, error: HubError) -> None: ...


class Domains:
    """A source leaves its domain whenever it relists, so it is then checked again."""

    def __init__(self) -> None:
        self._checks: dict[frozenset[Runner], tuple[asyncio.Task[None], set[Applicant]]] = {}

    def join(self, a: Runner, b: Runner, applicant: Applicant) -> None:
        """Wake the applicant once the two are joined, or fail it if they cannot be."""
        pair = frozenset((a, b))
        if pair not in self._checks:
            applicants: set[Applicant] = set()
            self._checks[pair] = asyncio.create_task(self._check(a, b, applicants)), applicants
        self._checks[pair][1].add(applicant)

    def cancel(self) -> list[asyncio.Task[None]]:
        return [task for task, _ in self._checks.values() if task.cancel()]

    async def _check(self, a: Runner, b: Runner, applicants: set[Applicant]) -> None:
        try:
            obstacle = await self._compare(a, b, applicants)
        finally:
            del self._checks[frozenset((a, b))]
        for applicant in applicants:
            if obstacle:
                applicant.fail(Unordered(f"{a.source.name} and {b.source.name}", obstacle))
            else:
                applicant.wake()

    async def _compare(self, a: Runner, b: Runner, applicants: set[Applicant]) -> str | None:
        backoff = Backoff()
        while applicants:
            epochs = a.source.epoch, b.source.epoch
            try:
                obstacle = _known_obstacle(a, b) or await _measured_obstacle(a, b)
            except UpstreamError as error:
                await backoff.wait(error.retry_after)
                applicants -= {applicant for applicant in applicants if applicant.closed}
                continue
            if not obstacle and epochs == (a.source.epoch, b.source.epoch):
                a.source.domain.absorb(b.source.domain)
            return obstacle
        return None


def _known_obstacle(a: Runner, b: Runner) -> str | None:
    for side, other in ((a, b), (b, a)):
        if side.source.polled:
            return f"{side.resource.name} has no ordered revisions"
        if side.source.derived:
            return f"{side.resource.name} is a view, with revisions of its own"
        if side.traits.aggregated and side.resource.group != other.resource.group:
            return f"{side.resource.name} is an aggregated API, with revisions of its own"
    return None


async def _measured_obstacle(a: Runner, b: Runner) -> str | None:
    """Read the revision of A, then B, then A again. In one store, B's falls between."""
    before = await a.current_revision()
    between = await b.current_revision()
    after = await a.current_revision()
    if before <= between <= after:
        return None
    return f"they are in different stores, at revisions {after} and {between}"
