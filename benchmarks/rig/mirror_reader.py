"""One Python mirror in a process of its own. Its flags and output are those of Go's mirrorbench."""

import argparse
import asyncio
import json
import time

from muxd_client import AsyncClient, AsyncMirror, AsyncWatch, Change
from muxd_client._mirror.state import MirrorState
from muxd_client.v1 import muxd_pb2 as pb


class Resuming(AsyncClient):
    """Its mirrors can start empty at a cursor, as if they had been away since then."""

    cursor = ""

    def _new_mirror(self, state: MirrorState, watch: AsyncWatch) -> AsyncMirror:
        if self.cursor:
            watch._state.subscription.cursor = self.cursor
            list(state.assembler.apply([pb.Event(type=pb.EVENT_TYPE_SYNCED)]))
        return super()._new_mirror(state, watch)


async def main(server: str, resource: str, until: int, cursor: str) -> None:
    events, done = 0, asyncio.Event()

    def count(change: Change) -> None:
        nonlocal events
        events += 1
        if change.object.revision >= until:
            done.set()

    async with Resuming(server) as client:
        client.cursor = cursor
        began, cpu_began = time.monotonic(), time.process_time()
        client.mirror(resource).on_change(count)
        await done.wait()
        seconds, cpu_seconds = time.monotonic() - began, time.process_time() - cpu_began
    print(json.dumps({"events": events, "seconds": seconds, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-server", required=True)
    parser.add_argument("-resource", required=True)
    parser.add_argument("-until", required=True, type=int)
    parser.add_argument("-cursor", default="")
    asyncio.run(main(**vars(parser.parse_args())))
