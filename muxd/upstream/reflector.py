"""Keeps a source in step with upstream, and decides what each kind of failure calls for."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from muxd.api.events import Reason, State
from muxd.api.record import Record
from muxd.api.resource import Resource, Traits
from muxd.api.upstream import Garbage, UpstreamError
from muxd.config import Config
from muxd.core.source import Contradiction, Source
from muxd.kube.collection import Collection
from muxd.kube.discovery import Discovery, ResolveError
from muxd.kube.traits import read_traits
from muxd.upstream import polling
from muxd.upstream.follower import EmptyWatch, Follower
from muxd.upstream.health import Health
from muxd.upstream.pacing import Backoff
from muxd.upstream.refusals import Refusals
from muxd.upstream.watchlist import read_initial_state

log = logging.getLogger(__name__)

# After this many watches in a row that give nothing or garbage, the revision may be to blame.
_FRUITLESS_WATCHES = 6
# This many states in a row, each soon spoiled by revisions out of order, and it is polled.
_DISORDERS = 3
_DISORDER_WINDOW = 60.0


class Superseded(Exception):
    """The resource now exists in another shape than this source was started for."""


class Reflector:
    def __init__(
        self,
        source: Source,
        health: Health,
        collection: Collection,
        spelling: str,
        discovery: Discovery,
        config: Config,
        on_change: Callable[[], None],
        on_listed: Callable[[int], None],
        on_watch_end: Callable[[bool], None],
    ) -> None:
        self.source = source
        self.collection = collection
        self.health = health
        self.follower = Follower(source, config.watch_timeout, self._flowing)
        self.traits = Traits()  # Of the state that is loaded.
        self.late_events = 0
        self._spelling = spelling
        self._discovery = discovery
        self._config = config
        self._on_change = on_change
        self._on_listed = on_listed  # Told the size of a list in progress, which it may refuse.
        self._on_watch_end = on_watch_end  # Told whether muxd may have been out of touch.
        self._backoff = Backoff()
        self._refusals = Refusals(collection.client)
        self._installed = bool(collection.resource.version)
        self.outdated = True  # The watch cannot continue from the state held.
        self._relist_at: int | None = None  # A relist is worth one try; zero means a fresh one.
        self._watch_list = True
        self._out_of_reach = False
        self.restored_from = 0  # Places up to here may be from a history that was replaced.
        self.polled_because = ""
        self._next_traits = Traits()
        self._fruitless = 0
        self._disorders: list[float] = []

    @property
    def resource(self) -> Resource:
        return self.collection.resource

    def relist(self, revision: int, why: str) -> None:
        """Start again, at exactly a revision if upstream still has it. Subscribers are reset."""
        self.source.ending = (Reason.RELISTED, why)
        self._relist_at = revision
        self.follower.interrupt()

    def start_over(self, reason: Reason, why: str) -> None:
        """What it has followed is not the cluster's history."""
        self.source.discard(reason, why)
        self.outdated = True
        self.follower.interrupt()
        self._backoff.hurry()
        self.health.report(State.SYNCING)
        self._on_change()

    def hurry(self) -> None:
        """Upstream has just answered. If it was only out of reach, do not sit out the backoff."""
        if self._out_of_reach:
            self._backoff.hurry()

    def contradicted(self, contradiction: Contradiction) -> None:
        log.warning("%s: relisting, because %s", self.source.name, contradiction)
        self.late_events += contradiction.reason is Reason.LATE
        self.outdated = True
        if contradiction.disorder:
            now = time.monotonic()
            self._disorders = [*(t for t in self._disorders if now - t < _DISORDER_WINDOW), now]
            if len(self._disorders) >= _DISORDERS:
                self._start_polling("its resourceVersions are not ordered")
        self.health.last_error = str(contradiction)
        self.health.report(State.SYNCING)
        self.follower.interrupt()

    async def run(self) -> None:
        """Run until cancelled, or until Superseded."""
        while True:
            try:
                await self._step()
                self._on_watch_end(False)
            except Contradiction as contradiction:
                self.contradicted(contradiction)
                await self._backoff.wait()
            except UpstreamError as error:
                if failure := await self._weigh(error):
                    self._failed(failure)
                    await self._backoff.wait(failure.retry_after)

    async def _weigh(self, error: UpstreamError) -> UpstreamError | None:
        if error.status == 403:
            return await self._refusals.weigh(error)
        self._refusals.end()
        return error

    async def _step(self) -> None:
        if not self._installed:
            await self._find()
        if not self.resource.watchable:
            self._start_polling("it has no watch verb")
        relist_at, self._relist_at = self._relist_at, None
        if self.polled_because:
            await self._poll((await self.collection.records(self._counter()))[0])
        elif self.outdated or relist_at is not None:
            await self._sync(relist_at or 0)
        else:
            await self.follower.reopen(self.collection)

    async def _find(self) -> None:
        known, find = self.resource, self._discovery.find
        if known.version:
            found = await find(known.group, known.plural, known.version)
            found = found or await find(known.group, known.plural)
        else:
            try:
                found = await self._discovery.resolve(self._spelling)
            except ResolveError:
                found = None
        if found is None:
            raise UpstreamError("404 Not Found", status=404)
        if (
            found.name != known.name
            or known.version not in ("", found.version)
            or found.namespaced != known.namespaced
        ):
            raise Superseded(f"{self.source.name} is now served as {found.name} {found.version}")
        self.collection = replace(self.collection, resource=found)
        self._installed = True

    async def _sync(self, exactly: int) -> None:
        """Replace the state: by watch-list, or where that fails, by a paged list."""
        self._next_traits = await read_traits(self._discovery, self.resource)
        self.collection = replace(self.collection, fields=self._next_traits.fields)
        if self._watch_list and not exactly:
            epoch = self.source.epoch
            try:
                return await self._sync_by_watch()
            except UpstreamError as error:
                refused = error.status in (401, 403, 404, 429) or error.retry_after
                if refused or self.source.epoch != epoch:
                    raise
                log.debug("%s: listing, because the watch-list failed: %s", self.source.name, error)
        try:
            records, revision = await self.collection.records(self._counter(), exactly=exactly)
        except UpstreamError as error:
            if not exactly or error.status != 410:
                raise
            records, revision = await self.collection.records(self._counter())
        self._watch_list &= bool(exactly)
        if _ordered(records, revision):
            return self._load(records, revision)
        self._start_polling("it has no ordered resourceVersions")
        return await self._poll(records)

    async def _sync_by_watch(self) -> None:
        seconds = self.follower.seconds
        async with self.collection.watch(None, seconds=seconds) as watch:
            records, revision, frames = await read_initial_state(watch, self._counter())
            if not _ordered(records, revision):
                raise Garbage("the watch-list has no ordered resourceVersions")
            self._load(records, revision)
            await self.follower.follow(watch, seconds, frames)

    def _counter(self) -> Callable[[Record], Record]:
        size = 0

        def count(record: Record) -> Record:
            nonlocal size
            size += len(record.body)
            self._on_listed(size)
            return record

        return count

    def _load(self, records: list[Record], revision: int) -> None:
        source = self.source
        self.traits, source.polled = self._next_traits, False
        # Whatever might be an aggregated API is treated as one.
        source.exclusive = self.traits.aggregated is False
        source.shared = not source.exclusive or source.storage == "events"
        first = not source.epoch
        source.load(records, revision)
        # A place from an earlier epoch may rest on the very state that had to be given up.
        if first and source.exclusive and self._config.max_backfills:
            source.recoverable_after = self.restored_from
        log.info("%s: %d objects at revision %d", source.name, len(records), revision)
        self._synced(State.LIVE)

    def _start_polling(self, why: str) -> None:
        if not self.polled_because:
            interval = self._config.resync_interval
            log.warning("%s: polling every %gs, because %s", self.source.name, interval, why)
            self.polled_because, self.outdated = why, True
            self.source.ending = (Reason.RELISTED, f"it is polled from now on, because {why}")

    async def _poll(self, records: list[Record]) -> None:
        source = self.source
        if self.outdated:
            self.traits = self._next_traits
            source.polled, source.shared, source.exclusive = True, False, False
            polling.load(source, records)
        else:
            source.serving = True
            polling.apply_differences(source, records)
        self._synced(State.POLLING)
        self._backoff.reset()
        await asyncio.sleep(self._config.resync_interval)

    def _synced(self, state: State) -> None:
        self.outdated, self._relist_at, self._fruitless = False, None, 0
        self._refusals.end()
        self.health.report(state)
        self._on_change()

    def _flowing(self) -> None:
        if not self.outdated:
            self._fruitless = 0
            self._backoff.reset()
            self._refusals.end()
            self.source.serving = True
            self.health.report(State.LIVE)

    def _failed(self, error: UpstreamError) -> None:
        source, state, cause = self.source, State.STALE, str(error)
        self._out_of_reach = type(error) is UpstreamError and error.status in (0, 502, 503)
        if error.status == 403:
            state, source.serving = State.FORBIDDEN, False
        elif error.status == 404:
            state, source.serving = State.MISSING, False
            cause = "the resource is not installed"
            self._installed, self.polled_because = False, ""
            self._outdate("the resource was removed")
        elif error.status == 405 and not self.outdated:
            self._start_polling("it refuses to be watched")
        elif error.status == 410:
            self._outdate(f"the API server could not continue the watch: {error}")
        elif isinstance(error, EmptyWatch | Garbage):
            self._fruitless += 1
            if self._fruitless >= _FRUITLESS_WATCHES:
                self._fruitless = 0
                self.relist(0, f"the watch keeps failing: {error}")
        # A broken connection may have been dead for any length of time.
        self._on_watch_end(self.health.failing or self._out_of_reach)
        self.health.fail(state, cause)
        if source.log.start and self.health.failing_for > self._config.max_stale:
            self.outdated = True
            source.discard(Reason.STALE, f"its state is too old to serve: {cause}")
            self._on_change()

    def _outdate(self, why: str) -> None:
        if not self.outdated:
            log.info("%s: must relist: %s", self.source.name, why)
            self.outdated = True
            self.source.ending = (Reason.RELISTED, why)


def _ordered(records: list[Record], revision: int) -> bool:
    return revision > 0 and all(0 < record.revision <= revision for record in records)
