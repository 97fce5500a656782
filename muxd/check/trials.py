"""Patches, updates and deletes the copies in every way, and reads back what each write did."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from muxd.api.upstream import UpstreamError
from muxd.check.answers import Item
from muxd.check.attempts import FORBIDDEN, Attempt, Attempts, Marks, Step, is_telling
from muxd.check.evidence import TICK, Pace
from muxd.check.writer import JSON_PATCH, MARK, MERGE, Object, Writer

_EXTRA = f"{MARK}-extra"
_TRIES = 8
_REFUSALS = 3  # In a row, of an object that stood still, to rule out a race or a cached read.

# Given the object as it was just read.
Write = Callable[[Object], Awaitable[Object]]
# The marks to set, or with None to remove. None by itself deletes the object.
Change = dict[str, str | None] | None


class Trials:
    def __init__(self, writer: Writer, attempts: Attempts, pace: Pace) -> None:
        self._writer = writer
        self._attempts = attempts
        self._pace = pace
        self._spare = [item.name for item in writer.alive]

    async def run(self) -> None:
        """Each chain has an object to itself, and ends where the rest would tell nothing."""
        if not self._writer.keeps_marks:
            why = "no answer to a write showed the annotation or label that it set"
            self._attempts.obstacles = dict.fromkeys(Step, why)
            return
        async with asyncio.TaskGroup() as group:
            for chain in (
                self._chain(self._merge(), Step.MERGE, Step.MERGE_NULL),
                self._chain(self._json(), Step.JSON, Step.JSON_TEST, Step.JSON_FALSE_TEST),
                self._chain(self._apply(), Step.APPLY, Step.APPLY_LESS, Step.APPLY_NEW),
                self._chain(self._conflicts(), Step.UPDATE, *FORBIDDEN, Step.DELETE),
            ):
                group.create_task(chain)

    async def _chain(self, chain: Coroutine[Any, Any, None], *steps: Step) -> None:
        try:
            await chain
        except UpstreamError as error:
            for step in steps:
                self._attempts.obstacles.setdefault(step, str(error))

    async def _merge(self) -> None:
        name = await self._take()
        change: Change = {_EXTRA: "merged"}
        if await self._expect(Step.MERGE, name, change, self._merging(name, change)):
            change = {_EXTRA: None}
            await self._expect(Step.MERGE_NULL, name, change, self._merging(name, change))

    async def _json(self) -> None:
        writer, name = self._writer, await self._take()
        place = f"/metadata/{writer.place}"

        def patch(obj: Object, mark: str, *test: str) -> Awaitable[Object]:
            steps: list[Object] = (
                [{"op": "test", "path": test[0], "value": test[1]}] if test else []
            )
            if not writer.held(obj):
                steps.append({"op": "add", "path": place, "value": {}})
            steps.append({"op": "add", "path": f"{place}/{MARK}", "value": mark})
            return writer.patch(name, JSON_PATCH, steps)

        def tested(obj: Object) -> Awaitable[Object]:
            return patch(obj, "tested", "/metadata/resourceVersion", _version(obj))

        def false(obj: Object) -> Awaitable[Object]:
            return patch(obj, "untested", f"{place}/{MARK}", "never")

        if await self._expect(Step.JSON, name, {MARK: "json"}, lambda obj: patch(obj, "json")):
            await self._forbid(Step.JSON_FALSE_TEST, name, {MARK: "untested"}, false)
            await self._expect(Step.JSON_TEST, name, {MARK: "tested"}, tested)

    async def _apply(self) -> None:
        writer, name = self._writer, await self._take()
        more, less = {MARK: "applied", _EXTRA: "applied"}, {MARK: "reapplied"}
        if not await self._expect(Step.APPLY, name, {**more}, lambda _: writer.apply(name, more)):
            return
        change: Change = {**less, _EXTRA: None}
        await self._expect(Step.APPLY_LESS, name, change, lambda _: writer.apply(name, less))
        try:
            name = await writer.create(by_apply=True)
        except UpstreamError as error:
            self._record(Attempt(Step.APPLY_NEW, error, None, {}, None))
        else:
            made = await self._settle(name, lambda state: state is not None)
            self._record(Attempt(Step.APPLY_NEW, None, None, {}, None if made is None else {}))

    async def _conflicts(self) -> None:
        writer, name = self._writer, await self._take()
        stale = _version(await self._read(name))

        def update(mark: str, **metadata: str) -> tuple[Change, Write]:
            return {MARK: mark}, lambda obj: writer.update(
                name, writer.marked(obj, mark, **metadata)
            )

        def delete(obj: Object, **preconditions: str) -> Awaitable[Object]:
            current = writer.identity(name) | {"resourceVersion": _version(obj)}
            return writer.delete(name, current | preconditions)

        # A server may accept an old resourceVersion until what a client can write has changed.
        if await self._expect(Step.UPDATE, name, *update("updated")):
            await self._forbid(Step.STALE_UPDATE, name, *update("stale", resourceVersion=stale))
        else:
            await self._outdate(name)
        change: Change = {MARK: "stale-patch"}
        patch = self._merging(name, change, resourceVersion=stale)
        await self._forbid(Step.STALE_PATCH, name, change, patch)
        if not await self._forbid(
            Step.STALE_DELETE, name, None, lambda obj: delete(obj, resourceVersion=stale)
        ):
            name = await self._take()

        if writer.identity(name):
            wrong = {"uid": writer.wrong_uid}
            if not await self._forbid(
                Step.WRONG_DELETE, name, None, lambda _: writer.delete(name, wrong)
            ):
                name = await self._take()
            if self._attempts.worked(Step.UPDATE) and not await self._forbid(
                Step.WRONG_UPDATE, name, *update("wrong", **wrong)
            ):
                name = await self._take()
        await self._expect(Step.DELETE, name, None, delete)

    def _merging(self, name: str, change: Change, **metadata: str) -> Write:
        writer = self._writer
        body = {"metadata": writer.identity(name) | metadata | {writer.place: change}}
        return lambda _: writer.patch(name, MERGE, body)

    async def _outdate(self, name: str) -> None:
        await self._writer.modify(name, "newer")
        if not _is_marked(await self._settle(name, _is_marked)):
            raise UpstreamError("no write changed the object")

    # One step.

    async def _expect(self, step: Step, name: str, change: Change, write: Write) -> bool:
        """A write that has to work. Returns whether it did."""
        refusals = 0
        for _ in range(_TRIES):
            obj = await self._read(name)
            attempt = await self._send(step, name, obj, change, write)
            if not (attempt.error and is_telling(attempt.error)) or attempt.after != attempt.before:
                break
            await asyncio.sleep(min(0.5, self._pace.patience / 10))
            stood_still = Item.of(await self._read(name)).version == Item.of(obj).version
            # Others' writes can only explain a conflict, or a failed test.
            refusals = refusals + 1 if stood_still or attempt.status not in (409, 422) else 0
            if refusals == _REFUSALS:
                break
        else:
            self._attempts.obstacles[step] = "others kept changing the object"
            return False
        self._record(attempt)
        return attempt.worked

    async def _forbid(self, step: Step, name: str, change: Change, write: Write) -> bool:
        """A write that has to be refused. Returns whether the object was left as it was."""
        for _ in range(_REFUSALS):
            attempt = await self._send(step, name, await self._read(name), change, write)
            if attempt.status != 500 or attempt.after != attempt.before:
                break
        self._record(attempt)
        return bool(attempt.error) and attempt.after == attempt.before

    async def _send(
        self, step: Step, name: str, obj: Object, change: Change, write: Write
    ) -> Attempt:
        before = self._writer.marks(obj)
        wanted = {k: v for k, v in (before | change).items() if v is not None} if change else None
        try:
            answer = await write(obj)
        except UpstreamError as error:
            return Attempt(step, error, before, wanted, self._state(await self._writer.read(name)))
        shown = self._state(answer) if change and Item.of(answer).name == name else None
        # An answer that shows no change leaves little reason to wait for one.
        after = await self._settle(
            name, lambda state: state != before, 0.2 if shown == before else 1
        )
        return Attempt(step, None, before, wanted, after, shown)

    def _record(self, attempt: Attempt) -> None:
        if is_telling(attempt.error):
            self._attempts.made[attempt.step] = attempt
        else:
            self._attempts.obstacles[attempt.step] = str(attempt.error)

    # Reading.

    async def _take(self) -> str:
        name = self._spare.pop(0) if self._spare else await self._writer.create()
        await self._settle(name, lambda state: state is not None)
        return name

    async def _read(self, name: str) -> Object:
        obj = await self._writer.read(name)
        if obj is None or self._state(obj) is None:
            raise UpstreamError(f"a GET does not find {name}")
        return obj

    async def _settle(
        self, name: str, shows: Callable[[Marks | None], bool], share: float = 1
    ) -> Marks | None:
        """Read until a write shows, so that a slow cache is not taken for a lost write."""
        state = self._state(await self._writer.read(name))
        for _ in range(int(share * self._pace.patience / (4 * TICK))):
            if shows(state):
                break
            await asyncio.sleep(4 * TICK)
            state = self._state(await self._writer.read(name))
            self._attempts.reads_lag |= shows(state)
        return state

    def _state(self, obj: Object | None) -> Marks | None:
        if obj is None or obj["metadata"].get("deletionTimestamp"):
            return None
        return self._writer.marks(obj)


def _version(obj: Object) -> str:
    if version := Item.of(obj).version:
        return version
    raise UpstreamError("the object has no resourceVersion")


def _is_marked(state: Marks | None) -> bool:
    return state is not None and state.get(MARK) == "newer"
