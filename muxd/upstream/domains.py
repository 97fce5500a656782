"""Finds out whether two sources' revisions can be compared. No Kubernetes API says."""

from muxd.upstream.prover import Prover
from muxd.upstream.reflector import Reflector


def known_obstacle(a: Reflector, b: Reflector) -> str | None:
    """Why two sources cannot be ordered, if that is plain without asking."""
    for side, other in ((a, b), (b, a)):
        if side.source.polled:
            return f"{side.resource.name} has no ordered revisions"
        if side.traits.aggregated and side.resource.group != other.resource.group:
            return f"{side.resource.name} is an aggregated API, with revisions of its own"
    return None


async def measured_obstacle(a: Prover, b: Prover) -> str | None:
    """Read the revision of A, then B, then A again. In one store, B's falls between."""
    before = await a.current_revision()
    between = await b.current_revision()
    after = await a.current_revision()
    if before <= between <= after:
        return None
    return f"they are in different stores, at revisions {after} and {between}"
