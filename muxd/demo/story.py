"""Runs the race twice, and says only what the outcomes bear out."""

import asyncio

from muxd.demo import applications
from muxd.demo.merges import Merge, by_arrival, through_muxd
from muxd.demo.race import Outcome, Say, race
from muxd.demo.stage import new_stage

_PATIENCE = 60

_OPENING = """\
A client follows two resources, releases and monitors, as one stream. One watch
runs late, and the client is disconnected at the worst moment. Here is that race
twice, on a simulated cluster, with real watches and the real muxd."""


class Surprise(Exception):
    """The race did not end as the story claims."""


async def tell(say: Say) -> None:
    say(_OPENING)

    outcome = await _act("1. Two watches, merged as their events arrive", by_arrival, say)
    lost = [revision for revision in outcome.written if revision not in outcome.received]
    if not lost or outcome.belief == outcome.truth:
        raise Surprise("merging by arrival should have left the client stale, but did not")
    say(f"  Lost: revision {_listed(lost)}. The client is stale, and nothing reported an error.")

    outcome = await _act("2. The same race, through muxd", through_muxd, say)
    if outcome.received != outcome.written or outcome.belief != outcome.truth:
        raise Surprise(
            f"the client should have received {_listed(outcome.written)} and matched the cluster, "
            f"but received {_listed(outcome.received) or 'nothing'}"
        )
    say(f"  Nothing lost: {_listed(outcome.received)} arrived once each, in order.")
    say("  muxd holds an event until it knows that no earlier one is still on its way.")

    say("\n3. A view: muxd joins each release with its monitor, and serves an Application\n")
    try:
        async with asyncio.timeout(_PATIENCE), new_stage() as stage:
            await applications.show(stage, say)
    except TimeoutError:
        raise Surprise(f"the view did not follow its inputs within {_PATIENCE} s") from None
    say("\nkubectl and client-go work through muxd too: `muxd kubeconfig` points them at it.")


async def _act(title: str, merge: Merge, say: Say) -> Outcome:
    say(f"\n{title}\n")
    try:
        # A new cluster each time, so that even the revisions are the same.
        async with asyncio.timeout(_PATIENCE), new_stage() as stage:
            outcome = await race(stage, merge, say)
    except TimeoutError:
        raise Surprise(f"the race did not finish within {_PATIENCE} s") from None

    say(f"\n  {'':<15}{'CLUSTER':<15}CLIENT")
    for name, true in outcome.truth.items():
        believed = outcome.belief.get(name, "absent")
        say(f"  {name:<15}{true:<15}{believed}{'' if believed == true else '   <- STALE'}")
    say("")
    return outcome


def _listed(revisions: list[int]) -> str:
    return ", ".join(map(str, revisions))
