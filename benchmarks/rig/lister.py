"""Drives the load generator when it makes many lists at once."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from benchmarks.case import Invalid
from benchmarks.rig import load
from benchmarks.rig.endpoint import Endpoint, Resource
from tests.harness.process import Speaker


@dataclass(frozen=True)
class Listed:
    """The generator's account of one burst. Its `burst.go` explains the fields."""

    objects: list[int]
    bytes: int
    refusals: int
    began: int
    ended: int

    @property
    def seconds(self) -> float:
        return (self.ended - self.began) / 1e9


class Lister:
    def __init__(self, generator: Speaker) -> None:
        self._generator = generator

    async def burst(
        self, selectors: Sequence[str], expected: int, *, gzip: bool = False, at: int = 0
    ) -> Listed:
        """A list for each label selector, all at once, no sooner than `at` in Unix nanoseconds."""
        question = {"selectors": selectors, "gzip": gzip, "at": at}
        answer = await self._generator.ask(question)
        while answer is None:  # It is still waiting, and gives up by itself.
            answer = await self._generator.hear()
        listed = Listed(**answer)
        if wrong := set(listed.objects) - {expected}:
            raise Invalid(f"a list had {wrong.pop()} objects, not {expected}")
        return listed


@contextlib.asynccontextmanager
async def listing(endpoint: Endpoint, resource: Resource) -> AsyncIterator[Lister]:
    async with load.start(endpoint, resource, "-role=lister") as generator:
        await generator.hear()
        yield Lister(generator)
