"""One watch request at a time, from its opening to whatever ends it."""

import asyncio
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from muxd.api.events import Reason
from muxd.api.upstream import Bookmark, Frame, UpstreamError
from muxd.core.source import Contradiction, Source
from muxd.kube.collection import Collection, Watch

# kube-apiserver sends a bookmark two seconds before a watch times out, so this gets one in one.
SOLICITING_SECONDS = 3
# A watch that has been quiet for this long after its own timeout is on a dead connection.
_GRACE = 5.0
# A watch that ends sooner than this, with nothing to show, was refused in all but name.
_SETTLING = 0.5
# One that breaks later than this was working, as far as anyone can tell of a quiet resource.
_BRIEF = 3.0


class EmptyWatch(UpstreamError):
    """Upstream accepted a watch and closed it at once."""


@dataclass
class _Solicitation:
    revision: int
    answer: asyncio.Future[bool | None]


class Follower:
    def __init__(self, source: Source, timeout: float, on_flowing: Callable[[], None]) -> None:
        self._source = source
        self._timeout = timeout
        self._on_flowing = on_flowing
        self._solicitation: _Solicitation | None = None
        self._deadline: asyncio.Timeout | None = None
        self._interrupted = False
        self._failures: list[float] = []  # How long each of the last, barren watches lived.

    @property
    def seconds(self) -> int:
        """A timeout for the next watch. It bounds how long a dead connection goes unnoticed."""
        # Events have no watch cache: reopening a quiet watch soon meets etcd's compaction.
        longest = self._timeout * (10 if self._source.storage == "events" else 1)
        return math.ceil(longest * random.uniform(0.7, 1))

    def interrupt(self) -> None:
        """End the current watch, through no fault of its own."""
        self._interrupted = True
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def solicit(self, revision: int) -> bool | None:
        """Reopen the watch for a bookmark. False if it ends without one; None if it fails."""
        answer = asyncio.get_running_loop().create_future()
        self._solicitation = _Solicitation(revision, answer)
        self.interrupt()
        try:
            async with asyncio.timeout(SOLICITING_SECONDS + 2 * _GRACE):
                return await self._solicitation.answer
        except TimeoutError:
            return None
        finally:
            self._solicitation = None

    async def reopen(self, collection: Collection) -> None:
        """Watch from what the stream itself has proved, never from a list's revision."""
        self._interrupted = False
        solicitation = self._solicitation
        seconds = SOLICITING_SECONDS if solicitation else self.seconds
        verdict = None
        try:
            async with collection.watch(self._source.stream, seconds=seconds) as watch:
                if await self.follow(watch, seconds, []) and self._source.serving:
                    verdict = False
        finally:
            if solicitation and not solicitation.answer.done():
                solicitation.answer.set_result(verdict)

    async def follow(self, watch: Watch, seconds: int, frames: list[Frame]) -> bool:
        """Apply a watch's frames. True if it ended by itself, False if it was interrupted."""
        loop, source = asyncio.get_running_loop(), self._source
        opened, stream, epoch = loop.time(), source.stream, source.epoch
        # After two barren watches in a row, merely being open shows nothing until it outlasts them.
        settling = 2 * max(self._failures) if len(self._failures) > 1 else 0
        settled = loop.call_later(max(settling, _SETTLING), self._on_flowing)
        try:
            async with asyncio.timeout(None) as self._deadline:
                while True:
                    self._apply(frames)
                    if self._interrupted:
                        return False
                    self._deadline.reschedule(max(opened + seconds, loop.time()) + _GRACE)
                    frames = await watch.read()
                    if source.epoch != epoch:
                        return False  # A proof contradicted the state that these would extend.
                    if not frames:
                        break
        except TimeoutError:
            if self._interrupted:
                return False
            self._failures = [*self._failures[-1:], loop.time() - opened]
            raise UpstreamError("the watch went silent") from None
        except UpstreamError:
            lived = loop.time() - opened
            barren = source.stream == stream and lived < _BRIEF
            self._failures = [*self._failures[-1:], lived] if barren else []
            raise
        finally:
            settled.cancel()
            self._deadline, self._interrupted = None, False
        if source.stream == stream and loop.time() - opened < _SETTLING:
            raise EmptyWatch("the API server closed the watch at once")
        self._working()
        return True

    def _working(self) -> None:
        self._failures.clear()
        self._on_flowing()

    def _apply(self, frames: list[Frame]) -> None:
        source = self._source
        before = source.stream
        try:
            for frame in frames:
                if isinstance(frame, UpstreamError):
                    raise frame
                if isinstance(frame, Bookmark):
                    source.bookmark(frame.revision)
                elif frame[1].revision:
                    source.apply(frame[0], frame[1], frame[1].revision)
                else:
                    message = "an event has no ordered resourceVersion"
                    source.discard(Reason.DIVERGED, message)
                    raise Contradiction(Reason.DIVERGED, message, disorder=True)
        finally:
            if source.stream > before:
                self._working()
                self._answer()

    def _answer(self) -> None:
        asked = self._solicitation
        if asked and self._source.stream >= asked.revision and not asked.answer.done():
            asked.answer.set_result(True)
