"""Tries a solicited bookmark, and works out the hold that a source would cause."""

import asyncio
import contextlib
import time

from muxd.api.upstream import Bookmark, UpstreamError
from muxd.config import Config
from muxd.core.ask import SOLICITING_SECONDS
from muxd.core.budget import Costs
from muxd.core.outlook import Means, outlook
from muxd.doctor.report import Bookmarks, Finding
from muxd.kube.collection import Collection

_WAIT_FOR_A_WRITE = 3.0


async def try_bookmark(collection: Collection, start: int) -> tuple[Bookmarks, float | None, str]:
    """The verdict, the seconds that a bookmark took, and an explanation where one is needed.

    A server that only repeats what its watch has seen also sends bookmarks. To prove anything,
    one must reach a revision that is newer than `start` and than every event on the watch.
    """
    if collection.resource.storage == "events":
        return "unused", None, ""
    fresh = await _revision_after(collection, start)
    if fresh <= start:
        why = f"the cluster was idle for {_WAIT_FOR_A_WRITE:g}s, so no bookmark could be newer"
        return "undecided", None, f"{why} than its watch; run again while something writes"
    began, newest = time.monotonic(), start
    with contextlib.suppress(TimeoutError):
        async with (
            asyncio.timeout(SOLICITING_SECONDS + 2),
            collection.watch(start, seconds=SOLICITING_SECONDS) as read,
        ):
            while frames := await read():
                for frame in frames:
                    if isinstance(frame, UpstreamError):
                        raise frame
                    if not isinstance(frame, Bookmark):
                        newest = frame[1].revision
                    elif frame.revision >= fresh and frame.revision > newest:
                        return "works", round(time.monotonic() - began, 3), ""
    if newest >= fresh:
        return "undecided", None, "its own changes reached the fresh revision before a bookmark"
    return "absent", None, "no bookmark reached a fresh revision"


async def _revision_after(collection: Collection, start: int) -> int:
    deadline = time.monotonic() + _WAIT_FOR_A_WRITE
    while True:
        revision = await collection.revision()
        if revision > start or time.monotonic() > deadline:
            return revision
        await asyncio.sleep(0.25)


def expect_holds(findings: list[Finding], config: Config) -> None:
    """By the daemon's own rule, for the sources that can be ordered."""
    tried = [finding for finding in findings if finding.bookmark]
    round_seconds = sum(not finding.ledger for finding in tried) / config.proof_rate
    for f in tried:
        seconds = f.list_seconds or 0
        means = Means(
            lists=config.proofs == "all",
            list_interval=Costs().interval(f.objects or 0, f.object_bytes or 0, seconds),
            list_seconds=seconds,
            bookmarks=None if f.bookmark == "undecided" else f.bookmark == "works",
            ledger=bool(f.ledger),
            marker=bool(f.marker),
            by_label=" where " in f.source,
            trouble=next(iter(f.troubles), ""),
            round_seconds=round_seconds,
        )
        f.proof, f.hold_seconds, f.advice = outlook(means)
        if f.proof == "none":
            f.proof = None
            f.notes.append("without bookmarks, --proofs=stream cannot order it with others")
