"""A client that has nothing to do with the load, and notes how long its own events take.

One process writes, watches and keeps the time, so nothing in this one can hold it up.
"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from benchmarks.case import Row
from benchmarks.rig import load
from benchmarks.rig.endpoint import Endpoint, Resource
from benchmarks.rig.objects import CONFIG_MAPS, SECRETS
from benchmarks.rig.stage import Stage
from tests.harness.api import Api

NAME = "bystander"  # Of the objects that it writes.
# Writes a second. A pause can be underestimated by the gap between two.
CLOSE, LIGHT = 50, 10  # The second is for cases that measure CPU, to which its events add.
WAIT, PEER_WAIT = (f"{name} bystander's longest wait, ms" for name in ("muxd", "kube-apiserver"))
# Beyond a direct watch. The simulator shares an event loop with its case, and has its own pauses.
ADDED = "muxd bystander's longest added wait, ms"
_USER = "carol"
_PATIENCE = 80  # Twice this is within the time that a process has to answer.


@dataclass
class Waits:
    """Filled in when the bystander leaves."""

    longest: float = 0  # Seconds from sending a write to its event.
    added: float = 0
    events: int = 0
    figures: dict[str, float] = field(default_factory=dict)


def row(at_most: float | None = None, *, peer: bool = True) -> Row:
    peers = (PEER_WAIT,) if peer else ()
    return Row(ours=WAIT, peers=peers, at_most=at_most, always=at_most is not None)


@contextlib.asynccontextmanager
async def standing(
    endpoint: Endpoint,
    stage: Stage,
    *,
    rate: float = CLOSE,
    foreign: bool = True,
    own: Resource = CONFIG_MAPS,
    view: str = "",
) -> AsyncIterator[Waits]:
    """Watches its `own` resource, or a `view` that has one output for its object there.

    It is a user of its own, where callers are checked. With `foreign` it also writes Secrets,
    which nobody watches.
    """
    direct, waits = stage.direct, Waits()
    async with Api(direct.url, token=direct.token, ca_file=direct.ca_file) as api:
        for resource in own, SECRETS:
            await api.apply(resource.name, NAME)
    routine = {
        "address": direct.address,
        "ca_file": str(direct.ca_file or ""),
        "token": direct.token,
        "own": {"collection": own.default_path, "name": NAME, "rate": rate},
        "foreign": {"collection": SECRETS.default_path, "name": NAME, "rate": LIGHT * foreign},
        "patience": _PATIENCE,
    }
    caller = replace(endpoint, token=endpoint.token and stage.tokens[_USER])
    watched, flags = (Resource(view, ""), ["-outputs=1"]) if view else (own, [])
    async with load.start(caller, watched, "-role=bystander", *flags) as process:
        await process.ask(routine)
        yield waits
        answer = await process.ask("stop")
    load.Report(**answer["direct"]).require_whole()
    report = load.Report(**answer["watched"]).require_whole()
    waits.longest, waits.added, waits.events = report.max, answer["added"], report.deliveries
    name = endpoint.server.name
    waits.figures[f"{name} bystander's longest wait, ms"] = 1000 * waits.longest
    if endpoint.server is not direct.server:
        waits.figures[f"{name} bystander's longest added wait, ms"] = 1000 * waits.added
