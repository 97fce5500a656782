"""A registered view. It outlives its worker, and is then stale, like a source without upstream."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass

from muxd.api.errors import Denied, NotFound, Unavailable
from muxd.api.events import Reason, State
from muxd.api.request import AtLeast, Caller, Order
from muxd.api.resource import Resource, Traits
from muxd.config import Config
from muxd.hub import Hub, HubError
from muxd.hub.runner import Runner
from muxd.upstream.pacing import Backoff
from muxd.views.build import Build, Restart
from muxd.views.definition import Definition, Worker
from muxd.views.demand import Demand
from muxd.views.revisions import input_revision, view_revision
from muxd.views.source import ViewSource

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Problem:
    primary: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ViewStatus:
    name: str
    code_version: str
    worker: str
    primaries: int
    lag: int
    absent_inputs: list[str]
    failing: int
    problems: list[Problem]


class ViewRunner(Runner):
    source: ViewSource

    def __init__(self, definition: Definition, hub: Hub, config: Config) -> None:
        super().__init__(ViewSource(definition.resource.name, hub.sources.history))
        self.definition = definition
        self.worker: Worker | None = None
        self._hub = hub
        self._config = config
        self._build: Build | None = None
        self._demand: Demand | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self.health.fail(State.SYNCING, "it has not been built yet")

    @property
    def resource(self) -> Resource:
        return self.definition.resource

    @property
    def traits(self) -> Traits:
        list_kind = f"{self.resource.kind}List"
        return Traits(aggregated=False, list_kind=list_kind, fields=self.definition.fields)

    @property
    def cause(self) -> str:
        for waiter in (self._build and self._build.subscription, self._demand):
            for source, runner in waiter.runners.items() if waiter else ():
                if waiter and any(not need.met for need in waiter.needs_of(source)):
                    return f"its input {source.name} is behind: {runner.cause}"
        return "its worker has not caught up"

    async def current_revision(self) -> int:
        build, epoch = self._build, self.source.epoch
        if build is None or not build.built.is_set():
            raise Unavailable(f"{self.source.name}: {self.health.last_error}")
        current = await next(iter(build.subscription.runners.values())).current_revision()
        revision = view_revision(current, self.source.tag)
        if self.source.epoch == epoch:
            self.source.head = max(self.source.head, revision)
        return revision

    def attend(self) -> None:
        if self._demand:
            self._demand.wake()

    def status(self) -> ViewStatus:
        build = self._build
        problems = sorted(build.problems.items()) if build else []
        return ViewStatus(
            name=self.source.name,
            code_version=self.definition.code_version,
            worker=self.worker.name if self.worker else "",
            primaries=build.planner.primaries if build else 0,
            lag=build.lag if build else 0,
            absent_inputs=build.absent_spellings if build else [],
            failing=len(problems),
            problems=[Problem(*problem) for problem in problems[:10]],
        )

    async def work(self, definition: Definition, worker: Worker) -> None:
        """Keep the view built, until the worker leaves or must be sent away."""
        self.definition, self.worker = definition, worker
        why = "its worker has gone"
        try:
            optional = [i for i, input in enumerate(definition.inputs) if input.optional]
            absent = frozenset([i for i in optional if not await self._is_present(i)])
            backoff = Backoff()
            while True:
                restart, lasted = await self._build_once(worker, absent)
                log.info("%s: rebuilding: %s", self.source.name, restart)
                self._lapse(f"it is being rebuilt: {restart}", restart.discard)
                absent = restart.absent
                if lasted > 10:
                    backoff.reset()
                await backoff.wait()
        except HubError as error:
            why = f"its worker was sent away: {error}"
            if isinstance(error, Denied):
                self._lapse(why, Reason.STALE)
            raise
        finally:
            self.worker = None
            self._lapse(why, None)

    async def _run(self) -> None:
        try:
            await asyncio.Event().wait()  # The work is done in each worker's own call.
        finally:
            if self._expiry:
                self._expiry.cancel()

    async def _build_once(self, worker: Worker, absent: frozenset[int]) -> tuple[Restart, float]:
        inputs, began = self.definition.inputs, self._loop.time()
        subscription = await self._hub.watch(
            [input.selection for i, input in enumerate(inputs) if i not in absent],
            Order.REVISION,
            AtLeast(input_revision(self.source.frontier)),
            caller=Caller(f"view {self.source.name}"),
        )
        build = self._build = Build(self.definition, absent, subscription, worker, self.source)
        demand = Demand(self, subscription, self._hub.registry.domains)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(build.run())
                tasks.create_task(self._supervise(build))
                for i in absent:
                    tasks.create_task(self._await_return(build, i))
                await build.built.wait()
                self._demand = demand
                await demand.run()
        except* (Restart, HubError) as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        finally:
            self._build = self._demand = None
            demand.close()
            subscription.close()
        if not isinstance(error, Restart):
            raise error
        return error, self._loop.time() - began

    async def _supervise(self, build: Build) -> None:
        """Keep the view's health true, and drop optional inputs that hold it for too long."""
        inputs, patience = self.definition.inputs, self._config.stall_after
        deadlines = {
            lane.source: (i, inputs[i].deadline)
            for lane in build.subscription.reader.feed.lanes
            if inputs[i := build.input_of[lane.filter.resource]].optional
        }
        epoch = self.source.epoch
        while True:
            build.changed.clear()
            for source, held in build.subscription.holders().items():
                if source in deadlines and held > deadlines[source][1]:
                    why = f"{source.name}: {build.subscription.cause(source)}"
                    raise Restart(why, {*build.absent, deadlines[source][0]})
            if (build.unanswered_for or 0) > patience:
                self._lapse("its worker is not answering", None)
            elif build.troubles:
                self._lapse(f"its input {next(iter(build.troubles.values()))}", None)
            elif build.built.is_set():
                self._recover(rebuilt=epoch != self.source.epoch)
                epoch = self.source.epoch
            busy = deadlines or build.unanswered_for is not None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS if busy else None):
                    await build.changed.wait()

    async def _await_return(self, build: Build, input: int) -> None:
        await build.built.wait()
        backoff = Backoff()
        while True:
            await backoff.wait(1)
            if await self._is_present(input):
                why = f"{self.definition.inputs[input].spelling} is back"
                raise Restart(why, build.absent - {input})

    async def _is_present(self, input: int) -> bool:
        wanted = self.definition.inputs[input]
        try:
            async with asyncio.timeout(wanted.deadline):
                await self._hub.progress([wanted.selection], 0, caller=Caller(""))
        except (NotFound, Denied, Unavailable, TimeoutError):
            return False
        return True

    def _recover(self, *, rebuilt: bool) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
        self.health.report(State.LIVE)
        if rebuilt:
            self.changed()

    def _lapse(self, why: str, discard: Reason | None) -> None:
        if discard and self.source.serving:
            self.source.discard(discard, why)
        self.health.fail(State.STALE, why)
        if discard:
            self.changed()
        if self._expiry is None and self.source.serving and not self.task.done():
            self._expiry = self._loop.call_later(self._config.max_stale, self._expire)

    def _expire(self) -> None:
        self._expiry = None
        if self._build and self._build.built.is_set():
            self._build.subscription.fail(Unavailable("the view has been stale for too long"))
        self._lapse(self.health.last_error, Reason.STALE)
