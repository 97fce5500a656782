"""A Derive stream, as the worker that views call."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError

from muxd.aio.tasks import Supervisor
from muxd.api.errors import HubError, Invalid, Unavailable, Unusable
from muxd.api.fields import Field
from muxd.api.record import Record
from muxd.api.resource import Resource
from muxd.rpc import messages
from muxd.views import Views
from muxd.views.definition import Built, Definition, Failure, Input, Job, RawLookup, RawOutput
from muxd_client.v1 import muxd_pb2 as pb

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_T = TypeVar("_T")
_MESSAGE_BYTES = 1 << 20
_MAX_TASK_BYTES = 30 << 20  # With the rest of its message, it must fit a worker's 32 MiB.
_MAX_NEWS = 1000
_ENDED = (grpc.aio.BaseError, asyncio.InvalidStateError)


async def serve(views: Views, context: Context, caller: str, tasks: Supervisor) -> None:
    first = await context.read()
    request = pb.DeriveRequest.FromString(first if isinstance(first, bytes) else b"")
    if not request.HasField("definition"):
        raise Invalid("the first message of Derive must be a definition")
    definition = _definition(request.definition)
    # Otherwise the first write sends it. If that is cancelled, grpcio can no longer send a status.
    await context.send_initial_metadata(())
    worker = _Worker(context, caller, tasks)
    parts = views.serve(definition, worker), worker.receive(), worker.send_news()
    running = [tasks.spawn(part, "view worker", (HubError, DecodeError)) for part in parts]
    try:
        done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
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
    )


class _Message:
    """Tasks that share one copy of each object."""

    def __init__(self) -> None:
        self.response = pb.DeriveResponse()
        self.size = 0
        self._indexes: dict[int, int] = {}

    def refer(self, record: Record) -> int:
        if id(record) not in self._indexes:
            self._indexes[id(record)] = len(self.response.objects)
            self.response.objects.append(record.body)
            self.size += len(record.body)
        self.size += 4
        return self._indexes[id(record)]


class _Worker:
    def __init__(self, context: Context, name: str, tasks: Supervisor) -> None:
        self._tasks = tasks
        self.name = name
        self._context = context
        self._writing = asyncio.Lock()
        self._issued = 0
        self._results: dict[int, asyncio.Future[pb.TaskResult]] = {}
        self._news: list[pb.DeriveResponse] = []
        self._has_news = asyncio.Event()

    async def related(self, primaries: Sequence[Record]) -> Sequence[list[RawLookup] | Failure]:
        def task(message: _Message, primary: Record) -> pb.Task:
            return pb.Task(type=pb.TASK_TYPE_RELATED, primary=message.refer(primary))

        return [
            Failure(result.error)
            if result.error
            else [RawLookup(x.input, x.namespace, x.name, x.label_selector) for x in result.lookups]
            for result in await self._run(primaries, task)
        ]

    async def build(self, jobs: Sequence[Job], absent: Sequence[str]) -> Sequence[Built]:
        def task(message: _Message, job: Job) -> pb.Task:
            return pb.Task(
                type=pb.TASK_TYPE_BUILD,
                primary=message.refer(job.primary),
                related=[
                    pb.Found(input=input, objects=map(message.refer, records))
                    for input, records in job.related
                ],
                absent_inputs=absent,
            )

        fits = [_size(job) <= _MAX_TASK_BYTES for job in jobs]
        answers = map(_built, await self._run(itertools.compress(jobs, fits), task))
        too_large = Failure(f"its related objects are larger than {_MAX_TASK_BYTES >> 20} MiB")
        return [next(answers) if fit else too_large for fit in fits]

    async def on_error(self, failures: Sequence[tuple[Record, str]]) -> Sequence[Built]:
        def task(message: _Message, failure: tuple[Record, str]) -> pb.Task:
            primary, error = message.refer(failure[0]), failure[1][:4096]
            message.size += len(error)
            return pb.Task(type=pb.TASK_TYPE_ON_ERROR, primary=primary, error=error)

        return [*map(_built, await self._run(failures, task))]

    def accept(self) -> None:
        self._tell(pb.DeriveResponse())

    def tell_built(self, revision: int, absent: Sequence[str]) -> None:
        self._tell(pb.DeriveResponse(built=pb.ViewBuilt(revision=revision, absent_inputs=absent)))

    def tell_problem(self, primary: str, message: str) -> None:
        # Status has them all, so a worker that is not reading need not be owed each one.
        if len(self._news) < _MAX_NEWS:
            problem = pb.ViewProblem(primary=primary, message=message)
            self._tell(pb.DeriveResponse(problems=[problem]))

    async def receive(self) -> None:
        while isinstance(data := await self._context.read(), bytes):
            for result in pb.DeriveRequest.FromString(data).results:
                if not 0 < result.id <= self._issued:
                    raise Unusable(f"a result has the id {result.id}, which no task had")
                # A task of an abandoned build is no longer awaited.
                if (future := self._results.pop(result.id, None)) and not future.done():
                    future.set_result(result)

    async def send_news(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await self._write()

    def _tell(self, news: pb.DeriveResponse) -> None:
        self._news.append(news)
        self._has_news.set()

    async def _run(
        self, items: Iterable[_T], make: Callable[[_Message, _T], pb.Task]
    ) -> list[pb.TaskResult]:
        futures: dict[int, asyncio.Future[pb.TaskResult]] = {}
        message = _Message()
        try:
            for item in items:
                task = make(message, item)
                task.id = self._issued = self._issued + 1
                future = asyncio.get_running_loop().create_future()
                futures[task.id] = self._results[task.id] = future
                message.response.tasks.append(task)
                if message.size >= _MESSAGE_BYTES:
                    await self._write(message.response)
                    message = _Message()
            if message.response.tasks:
                await self._write(message.response)
            return [await future for future in futures.values()]
        finally:
            for id_ in futures:
                self._results.pop(id_, None)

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


def _size(job: Job) -> int:
    distinct = {id(r): len(r.body) for _, records in job.related for r in records}
    return len(job.primary.body) + sum(distinct.values())


def _built(result: pb.TaskResult) -> Built:
    if result.error:
        return Failure(result.error)
    return [RawOutput(output.object, tuple(output.audience)) for output in result.outputs]
