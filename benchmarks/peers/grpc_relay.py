"""The least that grpcio can do for watchers: send every stream the same prepared messages."""

import argparse
import asyncio
import json
from typing import Any

import grpc
import uvloop

from benchmarks.peers import upstream
from muxd_client.v1 import muxd_pb2 as pb

_streams: set[asyncio.Queue[bytes]] = set()


async def watch(_: bytes, context: "grpc.aio.ServicerContext[Any, Any]") -> None:
    _streams.add(queue := asyncio.Queue[bytes]())
    try:
        await context.write(pb.WatchResponse(resources=[pb.Resource()]).SerializeToString())
        while True:
            await context.write(await queue.get())
    finally:
        _streams.remove(queue)


def prepare(line: bytes) -> bytes:
    revision = int(json.loads(line)["object"]["metadata"]["resourceVersion"])
    event = pb.Event(type=pb.EVENT_TYPE_MODIFIED, revision=revision, object=line)
    return pb.WatchResponse(events=[event]).SerializeToString()


async def main(options: argparse.Namespace) -> None:
    methods: dict[str, Any] = {"Watch": grpc.unary_stream_rpc_method_handler(watch)}
    service = pb.DESCRIPTOR.services_by_name["MuxdService"].full_name
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"127.0.0.1:{options.port}")
    await server.start()
    async for lines in upstream.batches(options.watch, options.ca_file):
        for message in map(prepare, lines.splitlines()):
            for queue in _streams:
                queue.put_nowait(message)


if __name__ == "__main__":
    uvloop.run(main(upstream.parser(__doc__).parse_args()))
