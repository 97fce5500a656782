"""One build of a view: from a snapshot of its inputs, through each event, until it must restart.

    inputs --> plan --> worker --> commit --> the view's source

Steps go through these in groups, so that muxd and the worker are busy at once, even within one
large revision. They are committed in revision order.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Generator, Iterator, Sequence
from typing import TypeVar

from muxd.aio.tasks import now
from muxd.api.errors import Denied, Unusable
from muxd.api.events import EventType, Reason, State
from muxd.api.record import Record
from muxd.api.upstream import one_line
from muxd.api.work import Work
from muxd.core.course import Checkpoint, Course, Differs, Upset
from muxd.core.derived import DerivedSource, make_tag
from muxd.core.feed import Batch, Notice, ObjectEvent
from muxd.hub import ClusterSession, Subscription
from muxd.views.approach import Approach
from muxd.views.condition import Trouble, of_input
from muxd.views.definition import Built, Definition, Failure, Related, Worker
from muxd.views.outputs import OutputReader
from muxd.views.pace import paced
from muxd.views.planner import GROUP_JOBS, Planner, Step
from muxd.views.problems import Problems
from muxd.views.publisher import Publisher, Results

_T = TypeVar("_T")
_GROUPS_AHEAD = 4
_Failed = list[tuple[Results, Record, str]]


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
        session: ClusterSession,
        *,
        past: Checkpoint | None,
        setbacks: int,
        keep: Callable[[Checkpoint], None],
    ) -> None:
        self.absent = absent
        self.absent_spellings = [definition.inputs[i].spelling for i in sorted(absent)]
        self.subscription = subscription
        self.built = asyncio.Event()
        self.announced = 0  # How often the worker has been told that it is built.
        self.troubles: dict[str, Trouble] = {}  # By input: its last STATUS, until it recovers.
        self.changed = asyncio.Event()  # Of the two above, or of `unanswered_for`.
        self.problems = Problems(worker.tell_problem)
        self._share = subscription.share
        self._definition = definition
        self._worker = worker
        self._source = source
        attached = [i for i in range(len(definition.inputs)) if i not in absent]
        resources = dict(zip(attached, subscription.resources, strict=True))
        self.input_of = {resource.name: i for i, resource in resources.items()}
        self.course = Course(
            source,
            list(subscription.drivers),
            (definition.digest, make_tag(definition.code_version, self.input_of)),
            past,
            setbacks=setbacks,
            room=session.history.limit // 8,
            keep=keep,
            built=self._announce,
        )
        self._session = session
        self.planner = Planner(
            [source.spelling for source in definition.inputs],
            [i in resources and resources[i].namespaced for i in range(len(definition.inputs))],
        )
        self._reader = OutputReader(definition)
        self._queue = asyncio.Queue[tuple[list[Step], asyncio.Task[list[Results]]]](_GROUPS_AHEAD)
        self._calls: dict[object, float] = {}  # When each unanswered call was made, oldest first.
        self._uncommitted = 0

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
        publisher = Publisher(self.course, self.problems, writable=self._definition.writable)
        approach = Approach(self.subscription, self.course, self._session, self._notice)
        try:
            async with (
                asyncio.TaskGroup() as tasks,
                contextlib.aclosing(approach.batches()) as batches,
            ):
                tasks.create_task(self._commit_all(publisher))
                async for batch in batches:
                    await self._plan(batch, tasks)
                    del batch  # An idle view must not keep it.
        except* Differs:
            why = "its outputs have changed, but its code version has not"
            raise Restart(why, self.absent, discard=Reason.REBUILT) from None
        except* Upset:
            raise Restart("what it started from has been discarded", self.absent) from None
        finally:
            # The traceback keeps this in a cycle, which must not hold the whole join.
            self.planner.clear()
            publisher.clear()
            self.course.clear()

    async def _plan(self, batch: Batch, tasks: asyncio.TaskGroup) -> None:
        written = [
            event.record
            for event in batch.events
            if isinstance(event, ObjectEvent) and event.type is not EventType.DELETED
            if self.input_of[event.resource] == 0
        ]
        answers = await self._ask(self._worker.related(written)) if written else iter(())
        size = len(batch.events)
        with contextlib.closing(self._steps(batch, answers)) as steps:
            while group := await paced(self._share, _group(steps), size):
                await self._queue.put((group, tasks.create_task(self._compute(group))))
                size = _weight(group)

    def _steps(
        self, batch: Batch, answers: Iterator[Related]
    ) -> Generator[Step | None, None, None]:
        """None marks the end of a unit of work."""
        planner = self.planner
        for event in batch.events:
            affected: Collection[str]
            if isinstance(event, Notice):
                step = self._notice(event)
                affected = planner.primaries if step and step.initial else ()
            else:
                input, key = self.input_of[event.resource], event.record.key
                record = None if event.type is EventType.DELETED else event.record
                affected = yield from planner.take(input, key, record, answers)
                step = Step(event.revision) if event.change else None
                if step and input == 0:
                    step.changed, step.removed = (key, "") if record else ("", key)
            if step:
                self._uncommitted += 1
                yield from planner.steps(step, affected)
            yield None

    def _notice(self, notice: Notice) -> Step | None:
        match notice.type:
            case EventType.SYNCED:
                self._require_suitable_inputs()
                return Step(notice.revision, initial=True)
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
        self.troubles[source] = of_input(notice.state, notice.message)
        if notice.state is State.LIVE:
            del self.troubles[source]
        self.changed.set()
        return None

    def _require_suitable_inputs(self) -> None:
        for source in self.subscription.drivers:
            if source.storage == "events" or source.traits.aggregated:
                why = "its revisions are not etcd's own"
                raise Unusable(f"{source.name} cannot be an input: {why}")

    async def _compute(self, steps: Sequence[Step]) -> list[Results]:
        jobs = [job for step in steps for job in step.jobs]
        call = self._worker.build(jobs, self.absent_spellings)
        reading = self._read(steps, await self._ask(call))
        results, failed = await paced(self._share, reading, _weight(steps))
        if failed:
            fallbacks = await self._ask(self._worker.on_error([failure[1:] for failure in failed]))
            await paced(self._share, self._read_fallbacks(failed, fallbacks), len(failed))
        return results

    def _read(
        self, steps: Sequence[Step], answers: Iterator[Built]
    ) -> Work[tuple[list[Results], _Failed]]:
        results: list[Results] = [{} for _ in steps]
        failed: _Failed = []
        for step, built in zip(steps, results, strict=True):
            failed += [(built, primary, why) for primary, why in step.failures]
            for job in step.jobs:
                outputs = yield from self._reader.read(job.primary, next(answers))
                if isinstance(outputs, Failure):
                    failed.append((built, job.primary, outputs.message))
                else:
                    built[job.primary.key] = outputs, ""
                yield
        return results, failed

    def _read_fallbacks(self, failed: _Failed, answers: Iterator[Built]) -> Work[None]:
        for (built, primary, why), answer in zip(failed, answers, strict=True):
            outputs = yield from self._reader.read(primary, answer)
            if isinstance(outputs, Failure):
                # Going on would show the failure as a deletion.
                raise Unusable(one_line(f"on_error failed for {primary.key}: {outputs.message}"))
            built[primary.key] = outputs, one_line(why) or "it failed without saying why"
            yield

    async def _ask(self, call: Awaitable[_T]) -> _T:
        if not self._calls:
            self.changed.set()
        self._calls[call] = now()
        try:
            return await call
        finally:
            del self._calls[call]

    async def _commit_all(self, publisher: Publisher) -> None:
        while True:
            steps, computing = await self._queue.get()
            with contextlib.closing(self._commit(publisher, steps, await computing)) as work:
                try:
                    await paced(self._share, work, _weight(steps))
                except asyncio.CancelledError:
                    # The view outlives this build, and must not be left inside a revision.
                    await self._share.run(self._finish_commit(work))
                    raise

    def _commit(
        self, publisher: Publisher, steps: Sequence[Step], results: Sequence[Results]
    ) -> Work[None]:
        for step, built in zip(steps, results, strict=True):
            self._definition.require_readable(step.revision)
            yield from publisher.take(step, built)
            self._uncommitted -= step.last
            yield

    def _finish_commit(self, work: Work[None]) -> Work[None]:
        while self._source.committing:
            yield next(work)

    def _announce(self, revision: int) -> None:
        self.announced += 1
        self._worker.tell_built(revision, self.absent_spellings)
        self.built.set()
        self.changed.set()


def _group(steps: Iterator[Step | None]) -> Work[list[Step]]:
    """The next steps that go to the worker together."""
    group, weight = [], 0
    for step in steps:
        if step:
            group.append(step)
            if (weight := weight + step.weight) >= GROUP_JOBS:
                break
        yield
    return group


def _weight(steps: Sequence[Step]) -> int:
    return sum(step.weight for step in steps)
