"""A Derive stream, as the worker that views call."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError

from muxd.aio.slices import Share
from muxd.aio.tasks import Supervisor
from muxd.api.errors import HubError, Invalid, Unavailable, Unusable
from muxd.api.fields import Field
from muxd.api.record import Record
from muxd.api.resource import Resource
from muxd.api.work import Work
from muxd.rpc import messages, wide
from muxd.views import Condition, Views, paced
from muxd.views.definition import (
    Built,
    Definition,
    Failure,
    Input,
    Job,
    RawLookup,
    RawOutput,
    Related,
)
from muxd_client.v1 import muxd_pb2 as pb

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_T = TypeVar("_T")
_MESSAGE_BYTES = 1 << 20
_MAX_TASK_BYTES = 30 << 20  # With the rest of its message, it must fit a worker's 32 MiB.
_TOO_LARGE = f"its related objects are larger than {_MAX_TASK_BYTES >> 20} MiB"
_MAX_NEWS = 1000
_GOODBYE_SECONDS = 1.0
_ENDED = (grpc.aio.BaseError, asyncio.InvalidStateError)


async def serve(views: Views, context: Context, caller: str, tasks: Supervisor) -> None:
    first = await context.read()
    request = pb.DeriveRequest.FromString(first if isinstance(first, bytes) else b"")
    if not request.HasField("definition"):
        raise Invalid("the first message of Derive must be a definition")
    definition = _definition(request.definition)
    # Otherwise the first write sends it. If that is cancelled, grpcio can no longer send a status.
    await context.send_initial_metadata(())
    worker = _Worker(context, caller, tasks, views.share(definition))
    parts = views.serve(definition, worker), worker.receive(), worker.send_news()
    running = [tasks.spawn(part, "view worker", (HubError, DecodeError)) for part in parts]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    if running[0] in done:
        await worker.say_goodbye()
    done.pop().result()


def _definition(message: pb.ViewDefinition) -> Definition:
    others = (
        Input(messages.selection(input.selection), input.optional, input.deadline_seconds or 10)
        for input in message.inputs
    )
    return Definition(
        resource=Resource(
            group=message.group,
            version=message.version,
            plural=message.plural,
            kind=message.kind,
            namespaced=not message.cluster_scoped,
            derived=True,
        ),
        code_version=message.code_version,
        inputs=(Input(messages.selection(message.primary)), *others),
        writable=message.writable,
        fields=tuple(map(Field, message.selectable_fields)),
        wide=message.wide_revisions,
    )


class _Message:
    """Tasks that share one copy of each object."""

    def __init__(self) -> None:
        self.response = pb.DeriveResponse()
        self.add = self.response.tasks.add
        self.size = 0
        self._indexes: dict[int, int] = {}

    def refer(self, record: Record) -> int:
        if (index := self._indexes.get(id(record))) is None:
            index = self._indexes[id(record)] = len(self._indexes)
            self.response.objects.append(record.body)
            self.size += len(record.body)
        self.size += 4
        return index


class _Call:
    """Tasks with consecutive ids, whose results are awaited together."""

    def __init__(self, ids: range) -> None:
        self.ids = ids
        self.results: dict[int, pb.TaskResult] = {}
        self.answered = asyncio.Event()

    def take(self, id_: int, result: pb.TaskResult) -> None:
        self.results[id_] = result
        if len(self.results) == len(self.ids):
            self.answered.set()


# Adds the task for an item to a message and returns it, or says why the item cannot be sent.
_Maker = Callable[[_Message, _T], Work[pb.Task | Failure]]


class _Worker:
    def __init__(self, context: Context, name: str, tasks: Supervisor, share: Share) -> None:
        self._tasks = tasks
        self.name = name
        self._context = context
        self._share = share
        self._writing = asyncio.Lock()
        self._issued = 0
        self._awaited: dict[int, _Call] = {}
        self._news: list[pb.DeriveResponse] = []
        self._has_news = asyncio.Event()

    async def related(self, primaries: Sequence[Record]) -> Iterator[Related]:
        def task(message: _Message, primary: Record) -> Work[pb.Task]:
            yield
            return message.add(type=pb.TASK_TYPE_RELATED, primary=message.refer(primary))

        return map(_related, await self._run(primaries, task))

    async def build(self, jobs: Sequence[Job], absent: Sequence[str]) -> Iterator[Built]:
        def task(message: _Message, job: Job) -> Work[pb.Task | Failure]:
            if (yield from _size(job)) > _MAX_TASK_BYTES:
                return Failure(_TOO_LARGE)
            task = message.add(type=pb.TASK_TYPE_BUILD, primary=message.refer(job.primary))
            if absent:
                task.absent_inputs.extend(absent)
            for input, records in job.related:
                add = task.related.add(input=input).objects.append
                for record in records:
                    add(message.refer(record))
                    yield
                message.size += len(input)
                yield
            return task

        return map(_built, await self._run(jobs, task))

    async def on_error(self, failures: Sequence[tuple[Record, str]]) -> Iterator[Built]:
        def task(message: _Message, failure: tuple[Record, str]) -> Work[pb.Task]:
            yield
            primary, error = message.refer(failure[0]), failure[1][:4096]
            message.size += len(error)
            return message.add(type=pb.TASK_TYPE_ON_ERROR, primary=primary, error=error)

        return map(_built, await self._run(failures, task))

    def accept(self) -> None:
        self._tell(pb.DeriveResponse())

    def tell_built(self, revision: int, absent: Sequence[str]) -> None:
        built = pb.ViewBuilt(absent_inputs=absent, **wide.fields(revision=revision))
        self._tell(pb.DeriveResponse(built=built))

    def tell_problem(self, primary: str, message: str) -> None:
        # Status has them all, so a worker that is not reading need not be owed each one.
        if len(self._news) < _MAX_NEWS:
            problem = pb.ViewProblem(primary=primary, message=message)
            self._tell(pb.DeriveResponse(problems=[problem]))

    def tell_condition(self, condition: Condition) -> None:
        state, message, served = condition
        if self._news and self._news[-1].HasField("condition"):
            self._news.pop()  # A worker that is not reading is owed only the latest.
        told = pb.ViewCondition(state=messages.STATES[state], message=message, served=served)
        self._tell(pb.DeriveResponse(condition=told))

    async def say_goodbye(self) -> None:
        """Its last condition goes before the status that sends it away, if it is reading."""
        with contextlib.suppress(TimeoutError, Unavailable):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await self._write()

    async def receive(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            await paced(self._share, self._take(data))

    async def send_news(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await self._write()

    def _tell(self, news: pb.DeriveResponse) -> None:
        self._news.append(news)
        self._has_news.set()

    def _take(self, data: bytes) -> Work[None]:
        for result in pb.DeriveRequest.FromString(data).results:
            if not 0 < (id_ := result.id) <= self._issued:
                raise Unusable(f"a result has the id {id_}, which no task had")
            # A task of an abandoned build is no longer awaited.
            if call := self._awaited.pop(id_, None):
                call.take(id_, result)
            yield

    async def _run(self, items: Sequence[_T], make: _Maker[_T]) -> Iterator[pb.TaskResult]:
        def fill(message: _Message) -> Work[bool]:
            """Says whether it is full."""
            for id_, item in unsent:
                task = yield from make(message, item)
                if isinstance(task, Failure):
                    call.take(id_, pb.TaskResult(error=task.message))
                else:
                    task.id, self._awaited[id_] = id_, call
                if message.size >= _MESSAGE_BYTES:
                    return True
                yield
            return False

        call = _Call(range(self._issued + 1, self._issued + 1 + len(items)))
        self._issued += len(items)
        unsent, more = zip(call.ids, items, strict=True), bool(items)
        try:
            while more:
                more = await paced(self._share, fill(message := _Message()), len(items))
                if message.response.tasks:
                    await self._write(message.response)
            if items:
                await call.answered.wait()
        finally:
            for id_ in call.ids:
                self._awaited.pop(id_, None)
        return map(call.results.__getitem__, call.ids)

    async def _write(self, *responses: pb.DeriveResponse) -> None:
        async def write() -> None:
            async with self._writing:
                news, self._news = self._news, []
                for response in (*news, *responses):
                    await self._context.write(response.SerializeToString())

        # A build that is abandoned in the middle of a write must not take the stream with it.
        try:
            await asyncio.shield(self._tasks.spawn(write(), "view worker", _ENDED))
        except _ENDED:
            raise Unavailable("the worker's stream has ended") from None


def _size(job: Job) -> Work[int]:
    size, seen = len(job.primary.body), set()
    for _, records in job.related:
        for record in records:
            if id(record) not in seen:
                seen.add(id(record))
                size += len(record.body)
            yield
    return size


def _related(result: pb.TaskResult) -> Related:
    if result.error:
        return Failure(result.error)
    return (RawLookup(x.input, x.namespace, x.name, x.label_selector) for x in result.lookups)


def _built(result: pb.TaskResult) -> Built:
    if result.error:
        return Failure(result.error)
    return (RawOutput(output.object, output.audience) for output in result.outputs)
