"""Servers that pass ConfigMaps on from the simulator, each with a fault or a harmless quirk."""

import asyncio
import itertools
import json
import zlib

from tests.check.front import EMPTY, RESOURCE, Edits, Front, emit, error, start_of
from tests.harness.api import ApiError, revision_of

# Merging by arrival.


class MergesShards(Front):
    """Two backing watches, of which one lags."""

    async def watch(self, query):
        if not start_of(query):
            async for event in super().watch(query):
                yield event
            return
        arrivals = asyncio.Queue()

        async def relay(shard):
            async for event in self.api.watch(RESOURCE, **query):
                name = event["object"].get("metadata", {}).get("name", "")
                if name and ord(name[-1]) % 2 == shard:
                    await asyncio.sleep(0.02 * shard)
                    arrivals.put_nowait(event)
                elif event["type"] == "ERROR":
                    arrivals.put_nowait(event)

        relays = [asyncio.create_task(relay(shard)) for shard in (0, 1)]
        try:
            while True:
                yield await arrivals.get()
        finally:
            for task in relays:
                task.cancel()
            await asyncio.gather(*relays, return_exceptions=True)


class SwapsPairs(Front):
    async def watch(self, query):
        held = None
        async for event in super().watch(query):
            if not start_of(query) or event["type"] == "ERROR":
                yield event
            elif held is None:
                held = event
            else:
                yield event
                yield held
                held = None


class BookmarksEarly(Front):
    """Passes on the bookmark of a backing watch that is ahead of the other."""

    async def watch(self, query):
        async for event in super().watch(query):
            if start_of(query) and event["type"] == "MODIFIED":
                metadata = {"resourceVersion": str(revision_of(event["object"]) + 1)}
                yield {"type": "BOOKMARK", "object": {"kind": "ConfigMap", "metadata": metadata}}
            yield event


class StampsDeletionsOld(Edits):
    def __init__(self, upstream):
        super().__init__(upstream)
        self._versions = {}

    def edit(self, event, query):
        metadata = event["object"].get("metadata", {})
        if event["type"] == "DELETED":
            metadata["resourceVersion"] = self._versions.get(
                metadata["uid"], metadata["resourceVersion"]
            )
        elif "uid" in metadata:
            self._versions[metadata["uid"]] = metadata["resourceVersion"]
        return event


# Watch-lists.


class OmitsEndBookmark(Edits):
    def edit(self, event, query):
        return None if event["type"] == "BOOKMARK" else event


class OmitsEndAnnotation(Edits):
    def edit(self, event, query):
        event["object"].get("metadata", {}).pop("annotations", None)
        return event


class ClosesWatchLists(Front):
    async def watch(self, query):
        async for event in super().watch(query):
            if event["type"] == "BOOKMARK" and "sendInitialEvents" in query:
                return
            yield event


class EndsWatchListsEarly(Edits):
    def edit(self, event, query):
        return None if "sendInitialEvents" in query and event["type"] == "ADDED" else event


# Lists.


class SwallowsErrors(Front):
    async def list(self, query):
        try:
            return await super().list(query)
        except ApiError:
            return EMPTY


class AlwaysListsEmpty(Front):
    async def list(self, query):
        return await super().list({}) | {"items": None}


class AlwaysListsEmptyWithoutVersion(Front):
    async def list(self, query):
        return EMPTY


class SometimesListsEmpty(Front):
    """Ignores every parameter, so no failure can be provoked."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self._fails = itertools.cycle([True, False, False])

    async def list(self, query):
        return EMPTY if next(self._fails) else await super().list({})


class HasNoStateButHistory(AlwaysListsEmpty):
    """Its initial events come from the same failing list."""

    def watch(self, query):
        if start_of(query):
            return super().watch(query)
        if "sendInitialEvents" in query:
            raise ApiError(422, "no watch-list", "")
        return super().watch({"sendInitialEvents": False, "resourceVersionMatch": "NotOlderThan"})


class LosesSecondPages(Front):
    async def list(self, query):
        page = await super().list(query)
        version = {"resourceVersion": page["metadata"]["resourceVersion"]}
        return EMPTY | {"metadata": version} if "continue" in query else page


class PagesAtSeveralRevisions(Front):
    async def list(self, query):
        page = await super().list(query)
        if "continue" in query:
            page["metadata"]["resourceVersion"] = str(revision_of(page) + 1)
        return page


class DropsContinue(Front):
    async def list(self, query):
        page = await super().list(query)
        page["metadata"].pop("continue", None)
        return page


class StampsListsOld(Front):
    """Takes the list's resourceVersion from its oldest object."""

    async def list(self, query):
        listed = await super().list({})
        oldest = min(map(revision_of, listed["items"]), default=revision_of(listed))
        return listed | {"metadata": {"resourceVersion": str(oldest)}}


# Tables.


class TableDropsContinue(Front):
    """As a ConvertToTable that copies only the list's resourceVersion."""

    async def table(self, query):
        table = await super().table(query)
        return table | {"metadata": {"resourceVersion": table["metadata"]["resourceVersion"]}}


class BareTableDropsContinue(TableDropsContinue):
    async def table(self, query):
        table = await super().table(query)
        return table | {"rows": [{"cells": row["cells"]} for row in table["rows"]]}


class TableSkipsARow(Front):
    async def table(self, query):
        table = await super().table(query)
        return table | {"rows": table["rows"][1:]}


class TableIgnoresContinue(Front):
    async def table(self, query):
        return await super().table({"limit": query["limit"]})


class TableGarblesContinue(Front):
    async def table(self, query):
        return await super().table(query | ({"continue": "!"} if "continue" in query else {}))


class TableFails(Front):
    async def table(self, query):
        raise ApiError(500, "cannot convert", "")


# Every kind of watch at once.


class DropsWatchOptions(Front):
    def watch(self, query):
        return super().watch({})


class AlwaysWatchesFromNow(Front):
    def watch(self, query):
        return super().watch({"sendInitialEvents": False, "resourceVersionMatch": "NotOlderThan"})


class WatchesInSilence(Edits):
    def edit(self, event, query):
        return None


class SendsNoInitialEvents(Edits):
    def edit(self, event, query):
        return None if not start_of(query) and event["type"] == "ADDED" else event


# Resuming.


class StartsOver(Front):
    def watch(self, query):
        if start_of(query):
            query = {}
        return super().watch(query)


class ReplaysEverything(Front):
    async def watch(self, query):
        if start_of(query):
            beginning = revision_of(await self.api.get("namespaces", "default"))
            query = query | {"resourceVersion": beginning}
        async for event in super().watch(query):
            yield event


class StartsFromNow(Front):
    def watch(self, query):
        if start_of(query):
            query = {"sendInitialEvents": False, "resourceVersionMatch": "NotOlderThan"}
        return super().watch(query)


class ResumesFromState(Front):
    """Sends the objects that are newer than the client's revision, then follows."""

    def arrange(self, items):
        return items

    async def watch(self, query):
        if start := start_of(query):
            now = await super().list({})
            for item in self.arrange(now["items"]):
                if revision_of(item) > start:
                    yield {"type": "MODIFIED", "object": item | {"kind": "ConfigMap"}}
            query = query | {"resourceVersion": revision_of(now)}
        async for event in super().watch(query):
            yield event

    async def list(self, query):
        query.pop("resourceVersionMatch", None)  # It has no old states to give.
        return await super().list(query | {"resourceVersion": None})


class ResumesFromUnsortedState(ResumesFromState):
    def arrange(self, items):
        return sorted(items, key=revision_of, reverse=True)


class ResumesFromSortedState(ResumesFromState):
    def arrange(self, items):
        return sorted(items, key=revision_of)


class ResumesFromSortedStateButListsExactly(ResumesFromSortedState):
    list = Front.list


class ReplaysNoDeletions(Front):
    async def watch(self, query):
        now = await self.api.revision()
        async for event in super().watch(query):
            if event["type"] != "DELETED" or revision_of(event["object"]) > now:
                yield event


class SendsNoDeletions(Edits):
    def edit(self, event, query):
        return None if event["type"] == "DELETED" else event


class ReplaysNoLastDeletion(Front):
    """Skips the replay if no object is newer than the client's revision."""

    async def watch(self, query):
        now = await super().list({})
        if all(revision_of(item) <= start_of(query) for item in now["items"]) and start_of(query):
            query = query | {"resourceVersion": revision_of(now)}
        async for event in super().watch(query):
            yield event


class RefusesToResumeFromDeletions(Edits):
    """Looks for the object that has the client's revision."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self._deletions = set()

    def edit(self, event, query):
        if event["type"] == "DELETED":
            self._deletions.add(revision_of(event["object"]))
        return error(500) if start_of(query) in self._deletions else event


class StampsLastDeletionAhead(Edits):
    """Shows only for the copy that is marked for deletion, since `order` would see the others."""

    def edit(self, event, query):
        if event["type"] == "DELETED" and "doomed" in json.dumps(event):
            event["object"]["metadata"]["resourceVersion"] = str(revision_of(event["object"]) + 1)
        return event


class MergesShardsAndReplaysNoDeletions(ReplaysNoDeletions, MergesShards):
    pass


class SendsNoChanges(Edits):
    def edit(self, event, query):
        return None if start_of(query) else event


class RefusesInStream(Front):
    def watch(self, query):
        return emit(error(410)) if start_of(query) else super().watch(query)


class RefusesOverHttp(Front):
    def watch(self, query):
        if start_of(query):
            raise ApiError(400, "resuming is not supported", "")
        return super().watch(query)


class KeepsNoHistory(Front):
    async def watch(self, query):
        if 0 < start_of(query) < await self.api.revision():
            yield error(410)
            return
        async for event in super().watch(query):
            yield event


# Versions, and watching at all.


class HasNoVersions(Edits):
    async def list(self, query):
        listed = await super().list({})
        for obj in (listed, *listed["items"]):
            del obj["metadata"]["resourceVersion"]
        return listed

    def edit(self, event, query):
        event["object"].get("metadata", {}).pop("resourceVersion", None)
        return event


class HasNoVersionsInEvents(HasNoVersions):
    list = Front.list


class RefusesWatches(Front):
    def watch(self, query):
        raise ApiError(405, "watch is not supported", "")


class SendsTheBackingKind(Edits):
    def edit(self, event, query):
        return event if event["type"] == "ERROR" else event | {"object": {"kind": "Release"}}


# Quirks from which no client suffers.


class IgnoresListOptions(Front):
    async def list(self, query):
        return await super().list({})


class StampsItemsWithTheListsVersion(Front):
    async def list(self, query):
        listed = await super().list(query)
        for item in listed["items"]:
            item["metadata"]["resourceVersion"] = listed["metadata"]["resourceVersion"]
        return listed


class CallsCreationsModified(Edits):
    def edit(self, event, query):
        is_creation = start_of(query) and event["type"] == "ADDED"
        return event | {"type": "MODIFIED"} if is_creation else event


class EndsWatchesSoon(Front):
    def watch(self, query):
        return super().watch(query | {"timeoutSeconds": 2})


class HasNoTables(Front):
    async def table(self, query):
        return await self.list(query)


class ListsFromASlowCache(Front):
    """Its first eight plain lists are all of one state, though someone else adds an object."""

    def __init__(self, upstream, cluster):
        super().__init__(upstream)
        self._cluster = cluster
        self._cached = []

    async def list(self, query):
        if query != {"limit": "500"} or len(self._cached) == 8:
            return await super().list(query)
        if len(self._cached) == 1:
            self._cluster.apply("configmaps", "late")
        self._cached.append(await super().list(query))
        return self._cached[0]


class HasNoPatch(Front):
    async def forward(self, request):
        if request.method == "PATCH":
            raise ApiError(405, "patch is not supported", "")
        return await super().forward(request)


class IsSlowForSomeObjects(Front):
    """Lags, but keeps the order."""

    async def watch(self, query):
        async for event in super().watch(query):
            await asyncio.sleep(0.01 * (zlib.crc32(json.dumps(event).encode()) % 3 == 0))
            yield event
