"""Ends subscriptions so that their clients continue on another replica without a relist."""

import asyncio
import contextlib
import random
from collections.abc import Collection

from muxd.api.errors import HubError, Unavailable
from muxd.api.upstream import UpstreamError
from muxd.hub.runner import Runner
from muxd.hub.subscription import Subscription

_BARRIER_SECONDS = 4.0
# A few subscribers need no long grace period.
_SECONDS_EACH = 0.01


async def hand_over(subscriptions: Collection[Subscription], grace: float) -> None:
    """A quiet subscriber's place may be older than any other replica's history.

    So each first gets a bookmark at the cluster's current revision. They are then closed one by
    one, so that they do not all arrive elsewhere at once.
    """
    leaving = list(subscriptions)
    runners = {runner for s in leaving for runner in s.runners.values() if not runner.source.polled}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_BARRIER_SECONDS):
            await asyncio.gather(*(_owe_bookmarks(runner) for runner in runners))
            while any(s.reader.owes_bookmark and not s.closed for s in leaving):
                await asyncio.sleep(0.02)

    random.shuffle(leaving)
    clock = asyncio.get_running_loop().time
    began, step = clock(), min(_SECONDS_EACH, grace / (len(leaving) or 1))
    for i, subscription in enumerate(leaving):
        if (pause := began + i * step - clock()) > 0:
            await asyncio.sleep(pause)
        subscription.fail(Unavailable("muxd is stopping"))


async def _owe_bookmarks(runner: Runner) -> None:
    with contextlib.suppress(UpstreamError, HubError):
        if runner.source.serving:
            revision = await runner.current_revision()
            for user in list(runner.users):
                if isinstance(user, Subscription):
                    user.owe_bookmark(runner.source, revision)
