"""Tries a solicited bookmark, and works out the hold that a source would cause."""

import asyncio
import contextlib
import time

from muxd.api.upstream import Bookmark, UpstreamError
from muxd.core.ask import SOLICITING_SECONDS
from muxd.core.budget import Costs
from muxd.core.outlook import is_cheap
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


def expect_hold(finding: Finding, *, lists: bool) -> None:
    """Choose as the prover does. At worst, a change waits out the pace and then one proof."""
    pace = Costs().interval(finding.objects or 0, 0)
    if finding.bookmark_seconds is not None and (not lists or not is_cheap(pace)):
        finding.proof, finding.hold_seconds = "bookmark", round(1 + finding.bookmark_seconds, 3)
    elif lists and finding.list_seconds is not None:
        pace = max(pace, finding.list_seconds)
        finding.proof, finding.hold_seconds = "list", round(pace + finding.list_seconds, 3)
    elif finding.bookmark != "undecided":
        finding.notes.append("without bookmarks, --proofs=stream cannot order it with others")
