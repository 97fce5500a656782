"""A scripted gRPC server, for what the daemon cannot be made to do."""

import asyncio
import json
from collections import deque

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1 import muxd_pb2_grpc


def added(cursor="", **fields):
    return pb.Event(type=pb.EVENT_TYPE_ADDED, cursor=cursor, **fields)


def batch(*events, cursor=""):
    return pb.WatchResponse(events=events, cursor=cursor)


def opening(*resources):
    return pb.WatchResponse(resources=[pb.Resource(name=r, plural=r) for r in resources])


def change(kind, name, revision, *, resource="configmaps", uid="", cursor="", **content):
    uid = uid or f"uid-{name}"
    metadata = {"namespace": "default", "name": name, "uid": uid}
    body = {"apiVersion": "v1", "kind": "Thing", "metadata": metadata, **content}
    return pb.Event(
        type=f"EVENT_TYPE_{kind}",
        resource=resource,
        revision=revision,
        cursor=cursor,
        object=json.dumps(body).encode(),
        **metadata,
    )


def notice(kind, revision=0):
    return pb.Event(type=f"EVENT_TYPE_{kind}", revision=revision, cursor=f"{kind}-{revision}")


class StandIn(muxd_pb2_grpc.MuxdServiceServicer):
    """Each call takes the next answer, and hangs if there is none.

    An answer is a message or a (status code, details) pair. For Watch and Derive it is a list of
    those, and of `asyncio.Event`s to wait for. Progress takes none, and promises whatever is asked.
    """

    def __init__(self, *answers, tls=None):
        self.requests = []
        self.tokens = []
        self.progress_requests = []
        self._tls = tls
        self._answers = deque(answers)

    async def __aenter__(self):
        self._server = grpc.aio.server()
        muxd_pb2_grpc.add_MuxdServiceServicer_to_server(self, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), self._server)
        if self._tls:
            pair = self._tls.key_file.read_bytes(), self._tls.cert_file.read_bytes()
            port = self._server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{port}"
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self._server.stop(None)

    async def Watch(self, request, context):
        for step in await self._next(request, context):
            if isinstance(step, asyncio.Event):
                await step.wait()
            else:
                yield await _give(step, context)

    async def Derive(self, requests, context):
        async for response in self.Watch(await anext(aiter(requests)), context):
            yield response

    async def List(self, request, context):
        return await _give(await self._next(request, context), context)

    Status = List

    async def Progress(self, request, context):
        self.progress_requests.append(request)
        return pb.ProgressResponse(revision=request.revision)

    async def _next(self, request, context):
        self.tokens.append(dict(context.invocation_metadata()).get("authorization"))
        self.requests.append(request)
        if not self._answers:
            await asyncio.Event().wait()
        return self._answers.popleft()


async def _give(answer, context):
    if isinstance(answer, tuple):
        await context.abort(*answer)
    return answer
