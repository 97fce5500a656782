"""Deletes one copy, and resumes from just before that and from the DELETED event itself."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from muxd.api.record import key_of
from muxd.api.upstream import UpstreamError
from muxd.check.answers import Item, Watch
from muxd.check.attempts import Deletion
from muxd.check.crew import Crew
from muxd.check.evidence import TICK, Pace
from muxd.check.probe import Probe
from muxd.check.writer import Writer


async def delete_and_resume(writer: Writer, probe: Probe, deletion: Deletion, pace: Pace) -> None:
    async with Crew([]) as crew:
        try:
            await _run(writer, probe, deletion, pace, crew)
            deletion.obstacle = ""
        except UpstreamError as error:
            deletion.obstacle = str(error)


async def _run(writer: Writer, probe: Probe, deletion: Deletion, pace: Pace, crew: Crew) -> None:
    def watch(start: str) -> Watch:
        opened = Watch(start)
        crew.spawn(probe.watch(opened, {"resourceVersion": start}))
        return opened

    async def hear(
        watches: Collection[Watch], enough: Callable[[Watch], object], share: float = 1
    ) -> None:
        """The time that an event is given begins once its watch is open."""
        await crew.wait(pace.patience, until=lambda: all(w.opened or w.ended for w in watches))
        await crew.wait(share * pace.patience, lambda: all(w.ended or enough(w) for w in watches))

    item = deletion.item = await _choose(writer)
    witness = deletion.witness = watch(item.version)
    await crew.wait(pace.patience / 2, until=lambda: bool(witness.opened or witness.ended))
    await writer.delete_if_ours(item.name)
    await _until_gone(writer, item.name, pace)

    # First while the deletion is the last change, and then with another after it.
    deletion.resumes.append(watch(item.version))
    await hear(deletion.resumes, deletion.told, share=0.25)
    deletion.sequel = key_of(item.namespace, await writer.create())
    deletion.resumes.append(watch(item.version))
    await hear((witness, *deletion.resumes), deletion.told)

    for event in filter(None, map(deletion.told, (witness, *deletion.resumes))):
        if (version := event.item.version) not in ("", "0", *deletion.onward):
            deletion.onward[version] = watch(version)
    await hear(deletion.onward.values(), lambda onward: deletion.sequel in onward.by_key)


async def _choose(writer: Writer) -> Item:
    """A copy as a client has just read it."""
    name = writer.alive[0].name if writer.alive else await writer.create()
    with contextlib.suppress(UpstreamError):  # Unchanged, it only has an older version.
        await writer.modify(name, "doomed")
    obj = await writer.read(name)
    if obj is None:
        raise UpstreamError(f"a GET does not find {name}")
    if (item := Item.of(obj)).version in ("", "0"):
        raise UpstreamError("the object has no resourceVersion")
    return item


async def _until_gone(writer: Writer, name: str, pace: Pace) -> None:
    for _ in range(int(pace.patience / (4 * TICK))):
        if await writer.read(name) is None:
            return
        await asyncio.sleep(4 * TICK)
    raise UpstreamError(f"{name} outlasted its deletion, as with a finalizer")
