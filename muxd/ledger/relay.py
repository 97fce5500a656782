"""`muxd ledger`: holds etcd's credentials, so that daemons need not. It keeps no state."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from muxd import listen
from muxd.aio.tasks import FreshRead, Supervisor
from muxd.api.ledger import Entries, LedgerClient, Witness
from muxd.api.upstream import UpstreamError, one_line
from muxd.config import Address, RelayConfig
from muxd.ledger.clients import connect_to_etcd
from muxd.ledger.relayed import SERVICE_NAME
from muxd.ledger.tls import TlsFiles
from muxd.ledger.v1 import ledger_pb2 as pb

log = logging.getLogger(__name__)

_Context = grpc.aio.ServicerContext[Any, Any]

_OPTIONS = (
    *listen.GRPC_OPTIONS,
    ("grpc.max_receive_message_length", 4096),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 60_000),
)
_MAX_SECRET_BYTES = 64  # BLAKE2b's limit.
_CALLS_PER_STREAM = 16
_VALUES_AT_ONCE = 8
_CHECK_SECONDS = 2.0
# If any text could be looked for in a value, a Secret could be read a byte at a time.
_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@contextlib.asynccontextmanager
async def serve(config: RelayConfig) -> AsyncIterator[Address]:
    """Raises ConfigError or StartError. It starts whether or not etcd is there."""
    files = TlsFiles(config.client_ca_file, config.tls_cert_file, config.tls_private_key_file)
    credentials = files.server_credentials() if any(files) else None
    async with connect_to_etcd(config) as etcd, Supervisor() as tasks:
        service = _Service(etcd, config, tasks)
        server = grpc.aio.server(
            handlers=[service.handler()],
            options=_OPTIONS,
            maximum_concurrent_rpcs=config.max_streams * _CALLS_PER_STREAM,
        )
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        address = listen.bind_grpc(server, config.listen, credentials)
        await _report(checks, serving=False)
        tasks.keep(lambda: _check(etcd, checks), "etcd's health")
        await server.start()
        log.info("relaying %s on %s", ", ".join(config.etcd_servers), address)
        try:
            yield address
        finally:
            await server.stop(grace=None)  # A daemon resumes where it was, so nothing need drain.
            # grpcio does not wait for handlers, and prints a traceback for any that the loop ends.
            if service.calls:
                await asyncio.wait(service.calls, timeout=1)


async def _check(etcd: LedgerClient, checks: health.aio.HealthServicer) -> None:
    before = None
    while True:
        try:
            await etcd.revision()
            problem = ""
        except UpstreamError as error:
            problem = str(error)
        if problem != before:
            log.log(logging.WARNING if problem else logging.INFO, "%s", problem or "etcd answers")
            await _report(checks, serving=not problem)
        before = problem
        await asyncio.sleep(_CHECK_SECONDS)


async def _report(checks: health.aio.HealthServicer, *, serving: bool) -> None:
    statuses = health_pb2.HealthCheckResponse
    for name in ("", SERVICE_NAME):
        await checks.set(name, statuses.SERVING if serving else statuses.NOT_SERVING)


class _Service:
    def __init__(self, etcd: LedgerClient, config: RelayConfig, tasks: Supervisor) -> None:
        self.calls: set[asyncio.Task[Any]] = set()
        self._etcd = etcd
        self._config = config
        self._streams = asyncio.Semaphore(config.max_streams)
        self._values = asyncio.Semaphore(_VALUES_AT_ONCE)
        self._read_revision = FreshRead(etcd.revision, tasks, UpstreamError)

    def handler(self) -> grpc.GenericRpcHandler:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods = {
            "Follow": self._method(stream, self._follow, pb.FollowRequest),
            "Revision": self._method(unary, self._revision, pb.RevisionRequest),
            "Holds": self._method(unary, self._holds, pb.HoldsRequest),
        }
        return grpc.method_handlers_generic_handler(SERVICE_NAME, methods)

    def _method(
        self, kind: Any, work: Callable[[Any, _Context], Awaitable[Any]], request: type[Message]
    ) -> Any:
        async def handle(data: bytes, context: _Context) -> Any:
            if task := asyncio.current_task():
                self.calls.add(task)
                task.add_done_callback(self.calls.discard)
            try:
                return await work(request.FromString(data), context)
            except DecodeError:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the request is malformed")
            except UpstreamError as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

        return kind(handle, response_serializer=lambda answer: answer.SerializeToString())

    async def _revision(self, _: pb.RevisionRequest, context: _Context) -> pb.RevisionResponse:
        return pb.RevisionResponse(revision=await self._read_revision())

    async def _holds(self, request: pb.HoldsRequest, context: _Context) -> pb.HoldsResponse:
        if not _UID.fullmatch(request.uid):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "expected a UUID as the UID")
        witness = Witness(request.directory, request.key, request.uid, request.revision, request.at)
        async with self._values:
            return pb.HoldsResponse(holds=await self._etcd.holds(witness))

    async def _follow(self, request: pb.FollowRequest, context: _Context) -> None:
        if len(request.secret) > _MAX_SECRET_BYTES:
            problem = f"expected a secret of at most {_MAX_SECRET_BYTES} bytes"
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, problem)
        if self._streams.locked():
            problem = f"already serving {self._config.max_streams} daemons (maxStreams)"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, problem)
        watch = self._etcd.watch(request.after, request.secret)
        try:
            async with self._streams, contextlib.aclosing(watch):
                async for batch in watch:
                    async with asyncio.timeout(self._config.write_timeout):
                        await context.write(_message(batch))
        except TimeoutError:
            log.warning("dropped %s, which took nothing (writeTimeout)", one_line(context.peer()))
            await context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, "read too slowly (writeTimeout)"
            )


def _message(batch: Entries) -> pb.FollowResponse:
    entries = [pb.FollowResponse.Entry(**entry._asdict()) for entry in batch.entries]
    return pb.FollowResponse(after=batch.after, through=batch.through, entries=entries)
