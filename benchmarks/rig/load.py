"""Drives the load generator, which is `benchmarks/go/load`."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from benchmarks.case import Invalid
from benchmarks.rig.endpoint import Endpoint, Resource
from benchmarks.rig.stage import Stage, Write
from tests.harness import go
from tests.harness.process import Speaker, Usage, spawn


def program() -> Path:
    return go.build("benchmarks/go/load")


@dataclass(frozen=True)
class Report:
    """The generator's account of one round. Its `report.go` explains the fields."""

    deliveries: int
    messages: int
    refusals: int
    lost: int
    repeated: int
    reordered: int
    unexpected: int
    closed: int
    why_closed: str
    behind: int
    seconds: float
    median: float
    p99: float
    max: float
    latencies: list[float] | None

    @property
    def whole(self) -> bool:
        return not (self.closed or self.behind)

    def require_exact(self) -> Self:
        """An overloaded server may be late, or hang up. It may not do any of this."""
        faults = ("lost", "repeated", "reordered", "unexpected")
        if found := [f"{n} {fault}" for fault in faults if (n := getattr(self, fault))]:
            raise Invalid(f"events went wrong: {', '.join(found)}")
        return self

    def require_whole(self) -> Self:
        if not self.whole:
            raise Invalid(f"{self.behind} watchers behind, {self.closed} closed {self.why_closed}")
        return self.require_exact()


@dataclass(frozen=True)
class Round:
    report: Report
    events: int
    server: Usage
    generator: Usage


class Crowd:
    """Open watches of a stage's resource. They must be told of every write to it."""

    def __init__(self, generator: Speaker, endpoint: Endpoint, stage: Stage) -> None:
        self._generator = generator
        self._endpoint = endpoint
        self._stage = stage

    async def settle(self, writes: Sequence[Write], patience: float = 30) -> Report:
        question = {"writes": [write._asdict() for write in writes], "patience": patience}
        return Report(**await self._generator.ask(question))

    async def round(self, rate: float, seconds: float, patience: float = 30) -> Round:
        """Write for a while, and time the server until everyone has everything."""
        with self._endpoint.server.timed() as server, self._generator.timed() as generator:
            writes = await self._stage.write_steadily(rate, seconds)
            report = await self.settle(writes, patience)
        return Round(report.require_exact(), len(writes), server, generator)


@contextlib.asynccontextmanager
async def watching(
    endpoint: Endpoint,
    stage: Stage,
    watchers: int,
    *,
    by: Literal["", "node", "shard"] = "",
    warm: bool = True,
    beside: Sequence[str] = (),
) -> AsyncIterator[Crowd]:
    """With `warm`, a first event has been through every connection that it is for.

    Over gRPC, each watch merges the stage's resource with the quiet ones `beside` it.
    """
    resource = replace(stage.resource, name=",".join([stage.resource.name, *beside]))
    flags = [f"-watchers={watchers}", f"-after={stage.revision}", f"-by={by}"]
    async with start(endpoint, resource, *flags) as generator:
        await generator.hear()
        crowd = Crowd(generator, endpoint, stage)
        if warm:
            await crowd.settle([await stage.write()])
        yield crowd


@contextlib.asynccontextmanager
async def resuming(endpoint: Endpoint, stage: Stage, after: int) -> AsyncIterator[Crowd]:
    """A connection for each node. They all ask to watch when told to settle, and time from then."""
    flags = ["-role=storm", f"-watchers={stage.nodes}", f"-after={after}", "-by=node"]
    async with start(endpoint, stage.resource, *flags) as generator:
        await generator.hear()
        yield Crowd(generator, endpoint, stage)


@contextlib.asynccontextmanager
async def viewing(
    endpoint: Endpoint, stage: Stage, view: str, outputs: int
) -> AsyncIterator[Crowd]:
    """One watch of a view, all of whose `outputs` change with every write to the stage."""
    async with start(endpoint, Resource(view, ""), f"-outputs={outputs}") as generator:
        await generator.hear()
        yield Crowd(generator, endpoint, stage)


async def count(endpoint: Endpoint, resource: Resource, how: str) -> int:
    """Read every object, in one of the ways that the generator's `-list` knows."""
    async with start(endpoint, resource, f"-list={how}") as generator:
        return int((await generator.hear())["objects"])


def start(
    endpoint: Endpoint, resource: Resource, *flags: str
) -> contextlib.AbstractAsyncContextManager[Speaker]:
    return spawn(
        f"the load generator for {endpoint.server.name}",
        program(),
        f"-address={endpoint.address}",
        f"-resource={resource.name if endpoint.grpc else resource.path}",
        f"-grpc={endpoint.grpc}",
        f"-ca-file={endpoint.ca_file or ''}",
        *flags,
        env={"LOAD_TOKEN": endpoint.token},
    )
