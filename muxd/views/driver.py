"""One view. It outlives its worker for a while, stale like a source without upstream."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from muxd.aio.tasks import first_error, later, now
from muxd.api.errors import Denied, HubError, NotFound, Unavailable
from muxd.api.events import Reason, State
from muxd.api.request import AtLeast, Caller, Order
from muxd.api.resource import Part, Traits
from muxd.core.course import Checkpoint
from muxd.core.derived import Demand, DerivedSource, input_revision, view_revision
from muxd.core.machine import Backoff
from muxd.core.need import Need
from muxd.hub import ClusterSession, Hub, SourceDriver, SourceLease, drive
from muxd.views.build import Build, Restart
from muxd.views.condition import Condition, Trouble, worst
from muxd.views.definition import Definition, Worker
from muxd.views.memory import Memory

_CHECK_SECONDS = 0.25
_REPLAY_SECONDS = 20.0  # After its snapshot. A replay that takes longer makes way for a shorter.
_NOTICE_SECONDS = 1.0  # For the subscribers of a view that is removed to read their RESET.
_BUILDING = Trouble(State.SYNCING, "it is being built")
_SILENT = Trouble(State.STALE, "its worker is not answering")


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


def caller_of(definition: Definition) -> Caller:
    return Caller(f"view {definition.resource.name}")


class ViewDriver(SourceDriver):
    source: DerivedSource

    def __init__(
        self,
        definition: Definition,
        hub: Hub,
        session: ClusterSession,
        memory: Memory,
        on_abandoned: Callable[["ViewDriver"], None],
    ) -> None:
        resource, fields = definition.resource, definition.fields
        traits = Traits(aggregated=False, list_kind=f"{resource.kind}List", fields=fields)
        super().__init__(DerivedSource(resource, traits, session.history, self), session)
        self.definition = definition
        self.worker: Worker | None = None
        self._hub, self._memory = hub, memory
        self._checkpoint: Checkpoint | None = None  # Once this process has served it.
        self._setbacks = 0
        self._held = SourceLease()  # Its inputs, whose history a returning worker will need.
        self._on_abandoned = on_abandoned
        self._abandonment = later(session.config.max_stale, self._abandon)
        self._build: Build | None = None
        self._demand: Demand | None = None
        self._leases: tuple[SourceLease, ...] = ()  # On its inputs: the build's and the demand's.
        self._expiry: asyncio.TimerHandle | None = None
        self._failure: Trouble | None = None  # What ended a build, until another works.
        self._told: Condition | None = None
        self.health.fail(State.SYNCING, "it has not been built yet", now())

    @property
    def cause(self) -> str:
        for lease in self._leases:
            for need in lease.needs:
                if not need.met:
                    cause = lease.drivers[need.source].cause
                    return f"its input {need.source.name} is behind: {cause}"
        return "its worker has not caught up"

    async def current_revision(
        self, part: Part | None = None, payers: Collection[Hashable] = ()
    ) -> int:
        build, epoch = self._build, self.source.epoch
        if build is None or not build.built.is_set():
            raise Unavailable(f"{self.source.name}: {self.health.last_error}")
        lane = build.subscription.lanes[0]
        driver = build.subscription.drivers[lane.source]
        current = await driver.current_revision(None if part is None else lane.part, payers)
        revision = view_revision(current, self.source.tag)
        if self.source.epoch == epoch:
            self.source.progress.reached(revision)
        return revision

    def attend(self, needs: Iterable[Need] | None = None) -> None:
        if self._demand:
            self._demand.wake()

    def status(self) -> ViewStatus:
        build = self._build
        return ViewStatus(
            name=self.source.name,
            code_version=self.definition.code_version,
            worker=self.worker.name if self.worker else "",
            primaries=len(build.planner.primaries) if build else 0,
            lag=build.lag if build else 0,
            absent_inputs=build.absent_spellings if build else [],
            failing=len(build.problems) if build else 0,
            problems=[Problem(*problem) for problem in build.problems.first(10)] if build else [],
        )

    async def work(self, definition: Definition, worker: Worker) -> None:
        """Keep the view built, until the worker leaves or must be sent away."""
        self._abandonment.cancel()
        if definition != self.definition:
            self._failure = None
        self.definition, self.worker, self._told = definition, worker, None
        self._report(self._failure or _BUILDING)
        why = "its worker has gone"
        try:
            optional = [i for i, input in enumerate(definition.inputs) if input.optional]
            absent = frozenset([i for i in optional if not await self._is_present(i)])
            backoff = Backoff(self._session.rules.chance)
            while True:
                restart, lasted = await self._build_once(worker, absent)
                self.note(f"rebuilding: {restart}")
                self._lapse(rebuilding := f"it is being rebuilt: {restart}", restart.discard)
                self._report(self._failure or Trouble(State.SYNCING, rebuilding))
                absent = restart.absent
                if lasted > 10:
                    backoff.reset()
                await asyncio.sleep(backoff.delay())
        except HubError as error:
            why = f"its worker was sent away: {error}"
            if isinstance(error, Denied):
                self._lapse(why, Reason.STALE)
            state = State.MISSING if isinstance(error, NotFound) else State.STALE
            self._failure = Trouble(state, why)
            self._report(self._failure)
            raise
        finally:
            self.worker = None
            self._lapse(why, None)
            self._abandonment = later(self._session.config.max_stale, self._abandon)

    async def _run(self) -> None:
        try:
            await asyncio.Event().wait()  # The work is done in each worker's own call.
        finally:
            self._held.close()
            self._abandonment.cancel()
            if self._expiry:
                self._expiry.cancel()

    async def _build_once(self, worker: Worker, absent: frozenset[int]) -> tuple[Restart, float]:
        inputs, began = self.definition.inputs, now()
        subscription = await self._hub.watch(
            [input.selection for i, input in enumerate(inputs) if i not in absent],
            Order.REVISION,
            AtLeast(input_revision(self.source.progress.frontier)),
            caller=caller_of(self.definition),
        )
        subscription.shows_progress = True  # Or every read would wait for the latest one's proof.
        secret = any(resource.storage == "secrets" for resource in subscription.resources)
        build = self._build = Build(
            self.definition,
            absent,
            subscription,
            worker,
            self.source,
            self._session,
            past=self._checkpoint or self._memory.recall(self.source.name),
            setbacks=self._setbacks,
            keep=partial(self._keep, secret=secret),
        )
        lease = SourceLease(subscription.drivers.values())
        lease.on_wake, lease.payer = self.attend, subscription.payer
        self._leases = subscription, lease
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(build.run())
                tasks.create_task(self._supervise(build))
                for i in absent:
                    tasks.create_task(self._await_return(build, i))
                await build.built.wait()
                self._held.close()
                self._held, self._setbacks = SourceLease(subscription.drivers.values()), 0
                means = lease.wait_for, partial(subscription.owe_bookmark, by_lists=True)
                self._demand = Demand(self.source, self.waiting.members, means, self._session.rules)
                await drive(self._demand, lambda *_: self.current_revision())
        except* (Restart, HubError) as group:
            error = first_error(group)
        finally:
            self._build, self._demand, self._leases = None, None, ()
            lease.close()
            subscription.close()
        if not isinstance(error, Restart):
            raise error
        self._setbacks += error.absent == absent
        # The first two may only have been attempts to spare its clients a reset.
        if self._setbacks > 2:
            self._failure = Trouble(State.STALE, f"its build keeps beginning again: {error}")
        return error, now() - began

    async def _supervise(self, build: Build) -> None:
        """Keep the view's health true, and drop optional inputs that hold it for too long."""
        inputs, patience = self.definition.inputs, self._session.config.stall_after
        deadlines = {
            lane.source: (i, inputs[i].deadline)
            for lane in build.subscription.lanes
            if inputs[i := build.input_of[lane.filter.resource]].optional
        }
        announced, unhindered = 0, now()
        while True:
            build.changed.clear()
            for source, held in build.subscription.holders().items():
                if source in deadlines and held > deadlines[source][1]:
                    why = f"{source.name}: {build.subscription.cause(source)}"
                    raise Restart(why, {*build.absent, deadlines[source][0]})
            silent = [_SILENT] if (build.unanswered_for or 0) > patience else []
            if build.built.is_set():
                self._failure = None
            if announced != build.announced:
                announced, self._told = build.announced, None  # A condition follows each `built`.
                self.changed()
            if trouble := worst([*silent, *build.troubles.values()]):
                self._lapse(trouble.message, None)
                self._report(worst([trouble, self._failure or trouble]))
            elif build.built.is_set():
                self._recover()
                self._report(None)
            else:
                self._report(self._failure or _BUILDING)
            if trouble or not build.course.is_replaying:
                unhindered = now()
            elif now() - unhindered > _REPLAY_SECONDS:
                raise Restart("replaying its history takes too long", build.absent)
            starting = build.course.is_restart and not trouble
            busy = deadlines or starting or build.unanswered_for is not None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS if busy else None):
                    await build.changed.wait()

    async def _await_return(self, build: Build, input: int) -> None:
        await build.built.wait()
        backoff = Backoff(self._session.rules.chance)
        while True:
            await asyncio.sleep(backoff.delay(1))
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

    def _keep(self, checkpoint: Checkpoint, *, secret: bool) -> None:
        self._checkpoint = checkpoint
        self._memory.keep(self.definition, checkpoint, secret=secret)

    def _report(self, trouble: Trouble | None) -> None:
        condition = Condition(*trouble or (State.LIVE, ""), self.source.serving)
        if self.worker and condition != self._told:
            self._told = condition
            self.worker.tell_condition(condition)

    def _recover(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
        self.health.report(State.LIVE)

    def _lapse(self, why: str, discard: Reason | None) -> None:
        if discard and self.source.serving:
            self.source.discard(discard, why)
        self.health.fail(State.STALE, why, now())
        if discard:
            self._checkpoint = self._checkpoint and replace(self._checkpoint, sound=False)
            self._memory.distrust(self.source.name)
            self.changed()
        if self._expiry is None and self.source.serving and not self.task.done():
            self._expiry = later(self._session.config.max_stale, self._expire)

    def _expire(self) -> None:
        self._expiry = None
        if self._build and self._build.built.is_set():
            self._build.subscription.fail(Unavailable("the view has been stale for too long"))
        self._lapse(self.health.last_error, Reason.STALE)
        if self._told:
            self._report(Trouble(self._told.state, self._told.message))

    def _abandon(self) -> None:
        """Its subscribers drop what they hold, and then ask again for whatever has its name."""
        if self.task.done():
            return
        why = f"it was removed after {self._session.config.max_stale:g}s without a worker"
        self._lapse(why, Reason.STALE)
        self._on_abandoned(self)
        error = Unavailable(f"{self.source.name}: {why}")
        self._abandonment = later(_NOTICE_SECONDS, self.stop, error)
