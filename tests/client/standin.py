"""A scripted gRPC server, for what the daemon cannot be made to do."""

import asyncio
from collections import deque

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from muxd_client.v1 import muxd_pb2 as pb
from muxd_client.v1 import muxd_pb2_grpc


def added(cursor="", **fields):
    return pb.Event(type=pb.EVENT_TYPE_ADDED, cursor=cursor, **fields)


def batch(*events, cursor=""):
    return pb.WatchResponse(events=events, cursor=cursor)


class StandIn(muxd_pb2_grpc.MuxdServiceServicer):
    """Each call takes the next answer, and hangs if there is none.

    An answer is a message or a (status code, details) pair. For Watch it is a list of those.
    """

    def __init__(self, *answers):
        self.requests = []
        self._answers = deque(answers)

    async def __aenter__(self):
        self._server = grpc.aio.server()
        muxd_pb2_grpc.add_MuxdServiceServicer_to_server(self, self._server)
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        await self._server.start()
        return self

    async def __aexit__(self, *_):
        await self._server.stop(None)

    async def Watch(self, request, context):
        for step in await self._next(request):
            yield await _give(step, context)

    async def List(self, request, context):
        return await _give(await self._next(request), context)

    Status = List

    async def _next(self, request):
        self.requests.append(request)
        if not self._answers:
            await asyncio.Event().wait()
        return self._answers.popleft()


async def _give(answer, context):
    if isinstance(answer, tuple):
        await context.abort(*answer)
    return answer
