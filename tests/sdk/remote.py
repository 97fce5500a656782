"""The scenarios' end of a driver."""

import asyncio
import contextlib
import json
from asyncio.subprocess import PIPE

from tests.harness.wait import until

PATIENCE = 30


class Refused(Exception):
    def __init__(self, answer):
        super().__init__(f"{answer['error']}: {answer['message']}")
        self.retryable = bool(answer["retryable"])


class Answer(dict):
    def __missing__(self, _):
        return None


class Driver:
    def __init__(self, process):
        self._process = process

    async def __call__(self, op, **fields):
        self._process.stdin.write(json.dumps({"op": op, **fields}, default=str).encode() + b"\n")
        line = await asyncio.wait_for(self._process.stdout.readline(), 2 * PATIENCE)
        assert line, "the driver has died"
        answer = json.loads(line, object_hook=Answer)
        if answer["error"]:
            raise Refused(answer)
        return answer

    async def connect(self, *replicas, **security):
        await self("connect", servers=[str(r.daemon.grpc_address) for r in replicas], **security)

    async def read(self, count):
        return (await self("read", count=count))["events"]

    async def next_change(self):
        """Skips STATUS, which a busy machine can cause at any time."""
        while (event := (await self.read(1))[0])["type"] == "STATUS":
            pass
        return event

    async def mirror(self, resources, **fields):
        await self("mirror", resources=resources, **fields)
        await self("wait_synced", timeout=PATIENCE)

    async def wait_for(self, revision):
        await self("wait_for", revision=revision, timeout=PATIENCE)

    async def names(self):
        return {item["name"] for item in (await self("dump"))["objects"] or ()}

    async def changes(self, count):
        """A handler may run just after a wait for its change has ended."""
        found = []

        async def enough():
            found.extend((await self("changes"))["changes"] or ())
            return len(found) >= count

        await until(enough, PATIENCE)
        return [(change["type"], change["name"]) for change in found]

    async def becomes_stale(self, saying=""):
        async def stale():
            answer = await self("staleness")
            return answer["stale"] and saying in answer["reason"]

        await until(stale, PATIENCE)

    async def becomes_fresh(self):
        async def fresh():
            return not (await self("staleness"))["stale"]

        await until(fresh, PATIENCE)


@contextlib.asynccontextmanager
async def running(command):
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=2**26)
    try:
        yield Driver(process)
        process.stdin.close()
        assert await asyncio.wait_for(process.wait(), 10) == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
