"""One build of a view: from a snapshot of its inputs, through each event, until it must restart.

    inputs --> plan --> worker --> commit --> the view's source

Planning runs ahead of the worker, so round trips overlap. Steps are committed in revision order.
"""

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from typing import TypeVar

from muxd.aio.tasks import now
from muxd.api.errors import Denied, Unusable
from muxd.api.events import EventType, Reason, State
from muxd.api.record import Record
from muxd.api.upstream import one_line
from muxd.core.derived import MAX_INPUT_REVISION, ORDINALS, DerivedSource, make_tag, view_revision
from muxd.core.feed import Batch, Notice, ObjectEvent
from muxd.core.store import Store
from muxd.hub import Subscription
from muxd.views.definition import Definition, Failure, Worker
from muxd.views.join import Planner, Step
from muxd.views.ledger import Ledger, Output, OutputReader

_T = TypeVar("_T")
_GROUP_JOBS = 256  # Steps go to the worker together, up to about this many builds.
_GROUPS_AHEAD = 4
# By primary: its outputs, and why they come from on_error, if they do.
_Built = dict[str, tuple[list[Output], str]]


class Restart(Exception):
    """The view must be built again, without the given inputs."""

    def __init__(self, why: str, absent: Collection[int], *, discard: Reason | None = None) -> None:
        super().__init__(why)
        self.absent = frozenset(absent)
        self.discard = discard  # Set if what was built so far may not be served meanwhile.


class Build:
    def __init__(
        self,
        definition: Definition,
        absent: frozenset[int],
        subscription: Subscription,
        worker: Worker,
        source: DerivedSource,
    ) -> None:
        self.absent = absent
        self.absent_spellings = [definition.inputs[i].spelling for i in sorted(absent)]
        self.subscription = subscription
        self.built = asyncio.Event()
        self.troubles: dict[str, str] = {}  # By input: its last STATUS, until it recovers.
        self.changed = asyncio.Event()  # Of the two above, or of `unanswered_for`.
        self._definition = definition
        self._worker = worker
        self._source = source
        attached = [i for i in range(len(definition.inputs)) if i not in absent]
        resources = dict(zip(attached, subscription.resources, strict=True))
        self.input_of = {resource.name: i for i, resource in resources.items()}
        self._tag = make_tag(definition.code_version, self.input_of)
        self.planner = Planner(
            [source.spelling for source in definition.inputs],
            [i in resources and resources[i].namespaced for i in range(len(definition.inputs))],
        )
        self._reader = OutputReader(definition)
        self._ledger = Ledger()
        self._errors: dict[str, str] = {}
        self._conflicts: dict[str, str] = {}
        self._queue = asyncio.Queue[tuple[list[Step], asyncio.Task[list[_Built]]]](_GROUPS_AHEAD)
        self._calls: dict[object, float] = {}  # When each unanswered call was made, oldest first.
        self._uncommitted = 0

    @property
    def problems(self) -> dict[str, str]:
        return self._conflicts | self._errors

    @property
    def lag(self) -> int:
        return self.subscription.lag + self._uncommitted

    @property
    def unanswered_for(self) -> float | None:
        return now() - next(iter(self._calls.values())) if self._calls else None

    async def run(self) -> None:
        """Raises a group with Restart, or with the HubError that ends the worker's stream."""
        # Checked first, since a view that reads itself would wait for ever for its snapshot.
        if view := next((s for s in self.subscription.drivers if s.semantics.derived), None):
            raise Unusable(f"{view.name} cannot be an input: it is a view")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._commit_all())
                while True:
                    await self._plan(await self.subscription.next(), tasks)
        finally:
            # The traceback keeps this in a cycle, which must not hold the whole join.
            self.planner.clear()
            self._ledger = Ledger()

    async def _plan(self, batch: Batch, tasks: asyncio.TaskGroup) -> None:
        written = [
            event.record
            for event in batch.events
            if isinstance(event, ObjectEvent) and event.type is not EventType.DELETED
            if self.input_of[event.resource] == 0
        ]
        answers = iter(await self._ask(self._worker.related(written)) if written else ())
        steps: list[Step] = []
        jobs = 0
        for event in batch.events:
            if isinstance(event, Notice):
                step = self._notice(event)
            else:
                input, key = self.input_of[event.resource], event.record.key
                record = None if event.type is EventType.DELETED else event.record
                affected = self.planner.take(input, key, record, answers)
                step = self.planner.step(event.revision, affected) if event.change else None
                if step and input == 0:
                    step.changed, step.removed = (key, "") if record else ("", key)
            if step:
                steps.append(step)
                jobs += len(step.jobs)
            if steps and (jobs >= _GROUP_JOBS or event is batch.events[-1]):
                self._uncommitted += len(steps)
                await self._queue.put((steps, tasks.create_task(self._compute(steps))))
                steps, jobs = [], 0

    def _notice(self, notice: Notice) -> Step | None:
        match notice.type:
            case EventType.SYNCED:
                self._require_suitable_inputs()
                return self.planner.step(notice.revision, None)
            case EventType.BOOKMARK:
                return Step(notice.revision)
            case EventType.RESET:
                sound = notice.reason in (Reason.EXPIRED, Reason.RELISTED)
                raise Restart(notice.message, self.absent, discard=None if sound else notice.reason)
        resource, _, source = notice.about
        input = self.input_of[resource]
        if notice.state in (State.MISSING, State.FORBIDDEN):
            forbidden = Reason.STALE if notice.state is State.FORBIDDEN else None
            if self._definition.inputs[input].optional:
                raise Restart(notice.message, {*self.absent, input}, discard=forbidden)
            if forbidden:
                raise Denied(notice.message)
        self.troubles[source] = notice.message
        if notice.state is State.LIVE:
            del self.troubles[source]
        self.changed.set()
        return None

    def _require_suitable_inputs(self) -> None:
        for source in self.subscription.drivers:
            if source.storage == "events" or source.traits.aggregated:
                why = "its revisions are not etcd's own"
                raise Unusable(f"{source.name} cannot be an input: {why}")

    async def _compute(self, steps: Sequence[Step]) -> list[_Built]:
        jobs = [job for step in steps for job in step.jobs]
        call = self._worker.build(jobs, self.absent_spellings)
        answers = iter(await self._ask(call))
        results: list[_Built] = [{} for _ in steps]
        failed: list[tuple[_Built, Record, str]] = []
        work = 0
        for step, built in zip(steps, results, strict=True):
            failed += [(built, primary, why) for primary, why in step.failures]
            for job in step.jobs:
                outputs = self._reader.read(job.primary, next(answers))
                if isinstance(outputs, Failure):
                    failed.append((built, job.primary, outputs.message))
                else:
                    built[job.primary.key] = outputs, ""
                if (work := work + len(outputs) + 1) > 1000:
                    work = 0
                    await asyncio.sleep(0)

        fallbacks = await self._ask(self._worker.on_error([failure[1:] for failure in failed]))
        for (built, primary, why), answer in zip(failed, fallbacks, strict=True):
            outputs = self._reader.read(primary, answer)
            if isinstance(outputs, Failure):
                # Going on would show the failure as a deletion.
                raise Unusable(one_line(f"on_error failed for {primary.key}: {outputs.message}"))
            built[primary.key] = outputs, one_line(why) or "it failed without saying why"
        return results

    async def _ask(self, call: Awaitable[_T]) -> _T:
        if not self._calls:
            self.changed.set()
        self._calls[call] = now()
        try:
            return await call
        finally:
            del self._calls[call]

    async def _commit_all(self) -> None:
        while True:
            steps, computing = await self._queue.get()
            for step, built in zip(steps, await computing, strict=True):
                self._commit(step, built)
                self._uncommitted -= 1

    def _commit(self, step: Step, built: _Built) -> None:
        if step.revision > MAX_INPUT_REVISION:
            raise Unusable(f"revision {step.revision} is too large for a view's 64 bits")
        if step.removed:
            built[step.removed] = [], ""
        outputs = {primary: result[0] for primary, result in built.items()}
        rewritten = step.changed if self._definition.writable else None
        changes = self._ledger.update(outputs, rewritten=rewritten)
        source, whole = self._source, view_revision(step.revision, self._tag)
        if step.initial or len(changes) > ORDINALS:
            records = (output.at(whole) for output in self._ledger.outputs())
            source.rebuild(Store(records), whole, self._tag, list(self.subscription.drivers))
            self._worker.tell_built(whole, self.absent_spellings)
            self.built.set()
            self.changed.set()
        else:
            for i, (kind, output) in enumerate(changes, 1):
                revision = view_revision(step.revision, self._tag, remaining=len(changes) - i)
                source.apply(kind, output.at(revision), revision)
            source.bookmark(whole)
        if built:
            self._note_problems(built)

    def _note_problems(self, built: _Built) -> None:
        for primary, (_, why) in built.items():
            if why != self._errors.pop(primary, "") and why:
                self._worker.tell_problem(primary, why)
            if why:
                self._errors[primary] = why
        if not self._ledger.conflicts_changed:
            return
        known, self._conflicts = self._conflicts, self._ledger.conflicts()
        for primary, why in self._conflicts.items():
            if why != known.get(primary):
                self._worker.tell_problem(primary, why)
