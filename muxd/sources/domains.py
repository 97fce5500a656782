"""Compares sources' revisions before anybody asks, so that they can be ordered offline."""

import asyncio
import contextlib
from itertools import combinations

from muxd.api.errors import HubError
from muxd.api.events import State
from muxd.core.domain import Domain
from muxd.core.need import Need, Want
from muxd.sources.driver import SourceDriver, SourceLease
from muxd.sources.pool import SourcePool

_INTERVAL, _PATIENCE = 1.0, 10.0


async def join_domains(pool: SourcePool) -> None:
    apart: set[frozenset[Domain]] = set()
    while True:
        live = (d for d in pool if d.source.semantics.audited and d.health.state is State.LIVE)
        one_of = {driver.source.domain: driver for driver in live if driver.source.serving}
        apart = {pair for pair in apart if all(domain.members for domain in pair)}
        pairs = (pair for pair in combinations(one_of, 2) if frozenset(pair) not in apart)
        if pair := next(pairs, None):
            try:
                async with asyncio.timeout(_PATIENCE):  # wait_for can swallow a cancellation.
                    await _join(*map(one_of.__getitem__, pair))
            except HubError:
                apart.add(frozenset(pair))
            except TimeoutError:
                pass
        else:
            await asyncio.sleep(_INTERVAL)


async def _join(first: SourceDriver, second: SourceDriver) -> None:
    need = Need(second.source, Want.DOMAIN, peer=first.source, blocking=False)
    with contextlib.closing(SourceLease([first, second])) as lease:
        lease.payer = join_domains
        while not need.met and first.source.serving and second.source.serving:
            lease.woken.clear()
            lease.raise_failure()
            lease.wait_for([need])
            await lease.woken.wait()
