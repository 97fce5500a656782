"""Chooses old revisions to watch from. A replay of history shows, read-only, what writes would."""

import math
import re

from muxd.check.answers import Listing, Watch
from muxd.check.debts import dated

_OLDEST = re.compile(r"too old resource version: \d+ \((\d{1,39})\)")


def first_revisions(listing: Listing) -> list[int]:
    """Near and far, since there is no telling how much a server keeps."""
    known = [item.revision for item in dated(listing)]
    chosen = {*known[:1], *known[-2:], *(revision - 1 for revision in known[-1:])}
    chosen |= {1, listing.revision - 4, listing.revision - 256}
    return sorted((r for r in chosen if 0 < r < listing.revision), reverse=True)


def next_revision(listing: Listing, tried: list[Watch]) -> int:
    """One between the oldest that was accepted and those refused before it, or 0."""
    ages = {listing.revision - int(watch.start): watch for watch in tried}
    near = max((age for age, watch in ages.items() if watch.accepted), default=0)
    far = min((age for age in ages if age > near), default=0)
    # kube-apiserver says where its history begins, and a server built on it may pass that on.
    told = [_OLDEST.search(watch.refusal) for watch in tried]
    guesses = [listing.revision - int(match[1]) for match in told if match]
    guesses.append(math.isqrt(max(near, 1) * far))
    return next((listing.revision - age for age in guesses if near < age < far), 0)
