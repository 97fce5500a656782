"""Plays several clients at once, and keeps what each was told.

1. List. Open watches from there, from the past and from nowhere, and a watch-list.
2. Listen, while listing in several ways and, if allowed, writing.
3. List again, and resume from versions seen in step 2, as after a dropped connection.
4. Wait for whatever the lists say is still due.
"""

import asyncio
import time
from functools import partial

from muxd.check.answers import Item, Listing, Watch
from muxd.check.crew import Crew
from muxd.check.debts import account
from muxd.check.evidence import TICK, Evidence, Origin, Resume, Sighting
from muxd.check.past import first_revisions, next_revision
from muxd.check.probe import MAX_PAGES, PAGE, Probe
from muxd.check.writer import Writer

_REPEATS = 8
_STEPS = 4
_MAX_INT64 = 2**63 - 1
_BOOKMARKS = {"allowWatchBookmarks": "true"}
_WATCH_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"} | _BOOKMARKS


class Survey:
    def __init__(self, probe: Probe, evidence: Evidence, writer: Writer | None) -> None:
        self._probe = probe
        self._evidence = evidence
        self._writer = writer
        self._crew = Crew(evidence.ticks)

    async def run(self) -> None:
        """If this is cancelled, the evidence so far is still sound."""
        async with self._crew:
            try:
                await self._run()
            finally:
                self._evidence.ended = time.monotonic()

    async def _run(self) -> None:
        evidence, pace = self._evidence, self._evidence.pace
        first = evidence.first = await self._list_for_use(evidence.opening)
        if first is None:
            return
        self._open_watches(first)
        chores = [
            *self._ask_the_impossible(first),
            self._crew.spawn(self._list_in_other_ways(first)),
            self._crew.spawn(self._list_tables(first)),
            self._crew.spawn(self._explore_history(first)),
        ]
        if self._writer:
            await self._crew.wait(pace.patience / 5, until=self._all_answered)
            await self._writer.churn()
        await self._crew.wait(pace.listen)
        await self._crew.wait(
            pace.patience / 3, until=lambda: all(chore.done() for chore in chores)
        )
        await self._look_up_strays(first)

        evidence.closing_began = time.monotonic()
        last = evidence.last = await self._list_for_use(evidence.closing)
        if last is None or not evidence.resource.watchable:
            return
        self._reconnect(first, last)
        await self._crew.wait(pace.patience / 2, until=self._all_answered)
        await self._crew.wait(pace.listen / 4)  # For refusals, and events that should not come.
        await self._crew.wait(pace.patience - pace.listen / 4 + 4 * TICK, until=self._is_settled)

    # Lists.

    async def _list(self, query: dict[str, str], pages: int = MAX_PAGES) -> Listing:
        listing = await self._probe.list(query, pages=pages)
        self._evidence.lists.append(listing)
        return listing

    async def _list_for_use(self, tries: list[Listing]) -> Listing | None:
        """An empty answer may be a failure in disguise, so it is believed only when repeated."""
        for _ in range(3):
            tries.append(await self._list({}))
            if tries[-1].error:
                await asyncio.sleep(4 * TICK)
            elif tries[-1].items:
                break
        return next((listing for listing in reversed(tries) if not listing.error), None)

    async def _list_in_other_ways(self, first: Listing) -> None:
        if _is_small(first):
            await self._list({"resourceVersion": "0"})  # As informers do. It ignores `limit`.
            await self._list(_paged(first))
        for repeat in range(_REPEATS):
            await asyncio.sleep(self._evidence.pace.listen / 2 / _REPEATS)
            listing = await self._list({}, pages=1)
            if repeat == 0 and not listing.error:
                self._resume("fresh", listing.version, _state(listing))

    async def _list_tables(self, first: Listing) -> None:
        evidence = self._evidence
        for _ in range(2):  # One error may be chance.
            evidence.tables.append(await self._probe.list(_paged(first), table=True))
            if not evidence.tables[-1].error:
                break
        if _is_small(first) and not evidence.tables[-1].error:
            evidence.unpaged_table = await self._probe.list({"limit": "0"}, pages=1, table=True)

    async def _explore_history(self, first: Listing) -> None:
        """Find about how far back the server remembers, since most is to be seen from there."""
        evidence = self._evidence
        for step in range(_STEPS + 1):
            watches = [resume.watch for resume in evidence.resumed("past")]
            await self._crew.wait(evidence.pace.listen / 8, until=partial(_have_spoken, watches))
            if step < _STEPS and (revision := next_revision(first, watches)):
                self._resume("past", str(revision), None, first)
        if _is_small(first):
            await asyncio.gather(*map(self._learn_base, evidence.resumed("past")))

    def _ask_the_impossible(self, first: Listing) -> list[asyncio.Task[None]]:
        """Make lists fail, to see what the server does with a failure. Returns the quick ones."""

        async def ask(query: dict[str, str]) -> None:
            self._evidence.impossible.append(await self._probe.list(query, pages=1))

        queries = [{"continue": "!"}]  # As a key, it would sort before every name.
        if first.revision:
            queries += [_at("!", "NotOlderThan"), _at("1", "Exact")]
            future = first.revision * 1000 + 10**9
            if first.revision < _MAX_INT64:  # A server with wider ones can read wider ones.
                future = min(future, _MAX_INT64)
            self._crew.spawn(ask(_at(str(future), "NotOlderThan")))
        return [self._crew.spawn(ask(query)) for query in queries]

    async def _learn_base(self, resume: Resume) -> None:
        """An old state, where the server keeps those, shows deletions from before the run."""
        if resume.watch.accepted:
            listing = await self._probe.list(_at(resume.watch.start, "Exact"), pages=2)
            # An empty one might be a failure, and has no deletions to show anyway.
            if listing.items and listing.version == resume.watch.start:
                resume.base = _state(listing)

    async def _look_up_strays(self, first: Listing) -> None:
        """An object that a watch has and the list lacks was deleted, or else left out."""
        strays = {
            item.key: item
            for resume in self._evidence.resumed("past")
            for item in account(resume).deletions_owed
        }

        async def look_up(item: Item) -> None:
            began = time.monotonic()
            if found := await self._probe.get(item):
                self._evidence.fetched.append(Sighting(found, began, time.monotonic(), "a GET"))

        if self._writer:
            strays = {i.key: i for i in self._writer.alive if i.key not in first.items} | strays
        lookups = [self._crew.spawn(look_up(item)) for item in [*strays.values()][:3]]
        patience = self._evidence.pace.patience
        await self._crew.wait(patience / 5, until=lambda: all(task.done() for task in lookups))

    # Watches.

    def _open_watches(self, first: Listing) -> None:
        if not self._evidence.resource.watchable:
            return
        self._resume("fresh", first.version, _state(first))
        # With bookmarks allowed, kube-apiserver would take this one for a watch-list.
        self._evidence.initial.append(self._watch("", {}))
        self._evidence.watch_lists.append(self._watch("", _WATCH_LIST))
        for revision in first_revisions(first):
            self._resume("past", str(revision), None, first)

    def _reconnect(self, first: Listing, last: Listing) -> None:
        evidence = self._evidence
        for resume in evidence.resumed("fresh"):
            resume.target = last
            self._resume("list", resume.watch.start, resume.base, last)
        self._resume("fresh", last.version, _state(last))

        if (live := evidence.live) and live.base is not None:
            state = dict(live.base)
            seen = [event for event in live.watch.changes if event.received < last.began]
            # Events that expire together share a revision, so a deletion is no place to resume.
            places = [i for i, event in enumerate(seen) if event.type != "DELETED"]
            chosen = {places[len(places) * n // 3] for n in range(3) if places}
            for index, event in enumerate(seen):
                if event.type == "DELETED":
                    state.pop(event.item.key, None)
                else:
                    state[event.item.key] = event.item
                if index in chosen:
                    self._resume("event", event.item.version, dict(state), last)

        if _is_small(first):
            evidence.initial.append(self._watch("", {}))
        if (earlier := evidence.watch_lists[0]).ended and not earlier.end_bookmark:
            evidence.watch_lists.append(self._watch("", _WATCH_LIST))

    def _resume(
        self,
        origin: Origin,
        version: str,
        base: dict[str, Item] | None,
        target: Listing | None = None,
    ) -> None:
        if version and self._evidence.resource.watchable:
            watch = self._watch(version, {"resourceVersion": version} | _BOOKMARKS)
            self._evidence.resumes.append(Resume(origin, watch, base, target))

    def _watch(self, start: str, query: dict[str, str]) -> Watch:
        watch = Watch(start)
        self._crew.spawn(self._probe.watch(watch, query))
        return watch

    # Waiting.

    def _all_answered(self) -> bool:
        return all(watch.opened or watch.ended for watch in self._evidence.watches)

    def _is_settled(self) -> bool:
        evidence = self._evidence
        lasting = {item.key for item in evidence.lasting()}
        return (
            self._all_answered()
            and all(watch.ended or watch.end_bookmark for watch in evidence.watch_lists)
            and all(watch.ended or lasting <= watch.by_key.keys() for watch in evidence.initial)
            and all(r.watch.ended or account(r).is_settled for r in evidence.resumes)
        )


def _at(version: str, match: str) -> dict[str, str]:
    return {"resourceVersion": version, "resourceVersionMatch": match}


def _paged(listing: Listing) -> dict[str, str]:
    """A limit at which even two objects take two pages."""
    return {"limit": str(min(PAGE, len(listing.items) // 3 + 1))}


def _have_spoken(watches: list[Watch]) -> bool:
    return all(watch.events or watch.ended for watch in watches)


def _is_small(listing: Listing) -> bool:
    return listing.whole and len(listing.items) <= PAGE


def _state(listing: Listing) -> dict[str, Item] | None:
    return listing.items if listing.whole else None
