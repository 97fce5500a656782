"""WATCH: which frames a client is owed, and when."""

import asyncio
from collections.abc import Callable
from typing import Literal

import msgspec
from aiohttp import web

from muxd.sim.endpoint import Endpoint
from muxd.sim.options import ListOptions
from muxd.sim.status import StatusError, invalid_option, too_old
from muxd.sim.storage import Change
from muxd.sim.stream import Stream

WatchListMode = Literal["normal", "refused", "unsupported", "endless"]

_LAST_BOOKMARK_LEAD = 2.0  # seconds before the timeout


def frame(event_type: str, encoded: bytes) -> bytes:
    return b'{"type":"%b","object":%b}\n' % (event_type.encode(), encoded)


def error_frame(error: StatusError) -> bytes:
    return frame("ERROR", msgspec.json.encode(error.status))


class Watch:
    def __init__(
        self,
        endpoint: Endpoint,
        options: ListOptions,
        stream: Stream,
        *,
        watch_list: WatchListMode,
        bookmarks_enabled: Callable[[], bool],
    ) -> None:
        if watch_list == "refused" and options.send_initial_events is not None:
            raise invalid_option("sendInitialEvents", "needs the WatchList feature gate")
        self.resource = endpoint.resource.name
        self.namespace = endpoint.namespace
        self.stream = stream
        self.events_to_lose = 0
        self._endpoint = endpoint
        self._options = options
        self._watch_list = watch_list
        self._bookmarks_enabled = bookmarks_enabled
        self._start = options.revision  # the client is owed the changes above this

    async def serve(self, bookmark_interval: float) -> web.StreamResponse:
        timers: list[asyncio.Task[None]] = []
        try:
            try:
                await self._begin()
            except StatusError as error:
                self.stream.send(error_frame(error))
                self.close()
            timers.append(asyncio.create_task(self._bookmark_every(bookmark_interval)))
            if self._options.timeout > 0:
                timers.append(asyncio.create_task(self._close_after(self._options.timeout)))
            return await self.stream.serve()
        finally:
            self._endpoint.table.watchers.discard(self)
            for timer in timers:
                timer.cancel()

    def notify(self, change: Change) -> None:
        if change.revision <= self._start:
            return
        selects, encode = self._options.selects, self._endpoint.encode
        before = change.previous if change.previous and selects(change.previous) else None
        if change.type != "DELETED" and selects(change.object):
            event = frame("MODIFIED" if before else "ADDED", encode(change.object))
        elif before:
            event = frame("DELETED", encode(before, revision=change.revision))
        else:
            return
        if self.events_to_lose:
            self.events_to_lose -= 1
        else:
            self.stream.send(event)

    def bookmark(self) -> None:
        revision = self._endpoint.table.domain.revision
        if self._options.bookmarks and revision >= self._start:
            self.stream.send(frame("BOOKMARK", self._endpoint.encode_bookmark(revision)))

    def close(self) -> None:
        self.stream.close()

    async def _begin(self) -> None:
        table, options = self._endpoint.table, self._options
        initial_events = options.send_initial_events
        if initial_events is None:
            initial_events = not options.revision

        if initial_events:
            if self._watch_list == "unsupported" and options.bookmarks:
                raise StatusError(500, "the storage feature RequestWatchProgress is disabled")
            await self._endpoint.catch_up(options.revision)
            self._start = table.domain.revision
            self._send_initial_events()
        elif not options.revision:
            self._start = table.domain.revision
        elif options.revision < table.compacted:
            raise too_old(options.revision, table.compacted)
        for change in table.changes_after(self._start):
            self.notify(change)
        table.watchers.add(self)

    def _send_initial_events(self) -> None:
        endpoint = self._endpoint
        for stored in endpoint.table.scan(self._start, endpoint.namespace):
            if self._options.selects(stored):
                self.stream.send(frame("ADDED", endpoint.encode(stored)))
        if self._options.bookmarks and self._watch_list == "normal":
            end = endpoint.encode_bookmark(self._start, ends_initial_events=True)
            self.stream.send(frame("BOOKMARK", end))

    async def _bookmark_every(self, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            self._offer_bookmark()

    async def _close_after(self, timeout: float) -> None:
        if timeout > _LAST_BOOKMARK_LEAD:
            await asyncio.sleep(timeout - _LAST_BOOKMARK_LEAD)
            self._offer_bookmark()
        await asyncio.sleep(min(timeout, _LAST_BOOKMARK_LEAD))
        self.close()

    def _offer_bookmark(self) -> None:
        """Like the watch cache, say nothing until the revision has passed the watch's start."""
        moved = self._endpoint.table.domain.revision > self._start
        if moved and self._endpoint.resource.watch_cache and self._bookmarks_enabled():
            self.bookmark()
