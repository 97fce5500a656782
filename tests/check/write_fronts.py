"""Fronts whose writes have a fault or a harmless quirk."""

import copy
import json
import re

from aiohttp import web

from tests.check.front import Front, error
from tests.harness.api import ApiError, revision_of


def without(obj, *keys):
    return obj | {"metadata": {k: v for k, v in obj["metadata"].items() if k not in keys}}


def refusal(status):
    async def refuse(self, path, body):
        raise ApiError(status, "refused", "")

    return refuse


# Patches.


class MergeReplacesMaps(Front):
    async def merge(self, path, patch):
        kept = dict.fromkeys((await self.get(path))["metadata"].get("annotations", ()))
        patch["metadata"]["annotations"] = kept | patch["metadata"]["annotations"]
        return await super().merge(path, patch)


class MergeKeepsNulls(Front):
    async def merge(self, path, patch):
        marks = patch["metadata"]["annotations"]
        patch["metadata"]["annotations"] = {k: v for k, v in marks.items() if v}
        return await super().merge(path, patch)


class PatchesCrash(Front):
    merge = json_patch = apply = refusal(500)


class IgnoresChanges(Front):
    async def update(self, path, _):
        return await self.get(path)

    merge = json_patch = apply = update


class PatchesAnotherVersion(Front):
    """Patches start from the backing object, whose resourceVersion is not the one shown."""

    async def json_patch(self, path, steps):
        if steps[0]["path"] == "/metadata/resourceVersion":
            steps[0]["value"] += "0"
        return await super().json_patch(path, steps)


class SkipsTests(Front):
    async def json_patch(self, path, steps):
        return await super().json_patch(path, [step for step in steps if step["op"] != "test"])


class ApplyHasNoSchema(Front):
    apply = refusal(500)


class ApplyForgetsOwners(Front):
    async def apply(self, path, obj):
        self._applied.clear()
        return await super().apply(path, obj)


class ApplyCannotCreate(Front):
    async def apply(self, path, obj):
        await self.get(path)
        return await super().apply(path, obj)


# Conflicts.


class LastWriteWins(Front):
    async def update(self, path, obj):
        return await super().update(path, without(obj, "resourceVersion"))

    async def merge(self, path, patch):
        return await super().merge(path, without(patch, "resourceVersion"))


class UpdateIgnoresUid(Front):
    async def update(self, path, obj):
        return await super().update(path, without(obj, "uid"))


class DropsDeleteOptions(Front):
    async def delete(self, path, options):
        return await super().delete(path, {})


class WrapsConflicts(Front):
    async def forward(self, request):
        try:
            return await super().forward(request)
        except ApiError as refused:
            raise ApiError(500 if refused.status == 409 else refused.status, "failed", "") from None


class ChecksAfterWriting(Front):
    async def update(self, path, obj):
        try:
            return await super().update(path, obj)
        except ApiError:
            await super().update(path, without(obj, "resourceVersion", "uid"))
            raise


class FreezesVersions(LastWriteWins):
    async def forward(self, request):
        answer = json.loads((await super().forward(request)).body)
        if answer.get("kind") == "ConfigMap":
            answer["metadata"]["resourceVersion"] = "1"
        return web.json_response(answer)

    json_patch = refusal(415)

    async def delete(self, path, options):
        return await super().delete(path, {})


class ComparesAnotherVersion(PatchesAnotherVersion):
    update = refusal(409)


class RefusesPreconditions(Front):
    async def delete(self, path, options):
        if "preconditions" in options:
            raise ApiError(409, "the UID is not that of the backing object", "")
        return await super().delete(path, options)


# Quirks from which no client suffers.


class TakesOnlyJsonPatch(Front):
    merge = apply = refusal(415)


class AllowsNoChange(Front):
    update = merge = json_patch = apply = refusal(422)


class KeepsOnlyLabels(Front):
    apply = refusal(415)

    async def create(self, path, obj):
        return await super().create(path, without(obj, "annotations"))

    async def merge(self, path, patch):
        return await super().merge(path, without(patch, "annotations"))


class GetsFromASlowCache(Front):
    """The first GET after a write shows the object as the one before did."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self._cache = {}

    async def get(self, path):
        now = await super().get(path)
        shown, self._cache[path] = self._cache.get(path, now), now
        return shown


class HasAController(Front):
    """Writes an object's status just after each of the first few GETs of it."""

    def __init__(self, upstream):
        super().__init__(upstream)
        self._reads = {}

    async def get(self, path):
        obj = await super().get(path)
        reads = self._reads[path] = self._reads.get(path, 0) + 1
        if reads < 9:
            await Front.merge(self, path, {"status": {"reads": reads}})
        return obj


class ExpiresAroundDeletions(Front):
    """Refuses to replay the deletion of the copy that was marked for it."""

    status = 410

    async def watch(self, query):
        now = await self.api.revision()
        async for event in super().watch(query):
            is_doomed = event["type"] == "DELETED" and "doomed" in json.dumps(event)
            if is_doomed and revision_of(event["object"]) <= now:
                yield error(self.status)
                return
            yield event


class IsAwayAroundDeletions(ExpiresAroundDeletions):
    status = 429


class IsAView(Front):
    """Its resourceVersions have 28 digits, and a write's answer has a lower one than its event.

    A precondition holds for as long as the annotations are the same.
    """

    _BASE, _SCALE = 10**27, 10**8
    _VERSION = re.compile(r'(?<="resourceVersion": ")\d+')

    def _widen(self, obj, ordinal=7):
        def widen(found):
            return str(self._BASE + int(found[0]) * self._SCALE + ordinal)

        return json.loads(self._VERSION.sub(widen, json.dumps(obj)))

    def _narrow(self, version):
        return (int(version) - self._BASE) // self._SCALE

    def _narrowed(self, query):
        version = query.get("resourceVersion", "0")
        if version == "0" or not version.isdigit():
            return query
        # From below a change's own version, that change is still to come.
        return query | {"resourceVersion": max(1, self._narrow(int(version) - 7))}

    async def list(self, query):
        return self._widen(await super().list(self._narrowed(query)))

    async def watch(self, query):
        async for event in super().watch(self._narrowed(query)):
            yield self._widen(event)

    async def forward(self, request):
        answer = json.loads((await super().forward(request)).body)
        return web.json_response(self._widen(answer, 7 if request.method == "GET" else 0))

    async def _current(self, path, conditions):
        conditions = copy.copy(conditions)
        if version := conditions.pop("resourceVersion", None):
            now = await self.get(path)
            then = await super().list(
                {"resourceVersion": self._narrow(version), "resourceVersionMatch": "Exact"}
            )
            [old] = [i for i in then["items"] if i["metadata"]["uid"] == now["metadata"]["uid"]]
            if old["metadata"]["annotations"] != now["metadata"]["annotations"]:
                raise ApiError(409, "it has changed", "")
        return conditions

    async def update(self, path, obj):
        return await super().update(
            path, obj | {"metadata": await self._current(path, obj["metadata"])}
        )

    async def merge(self, path, patch):
        return await super().merge(path, {"metadata": await self._current(path, patch["metadata"])})

    async def delete(self, path, options):
        preconditions = await self._current(path, options.get("preconditions", {}))
        return await super().delete(path, {"preconditions": preconditions})

    async def json_patch(self, path, steps):
        if steps[0]["path"] == "/metadata/resourceVersion":
            steps[0]["value"] = str(self._narrow(steps[0]["value"]))
        return await super().json_patch(path, steps)
