"""The driver of the Python SDK: `driver.py asyncio|blocking`. See README.md."""

import asyncio
import inspect
import json
import re
import sys
from collections import deque

from muxd_client import AsyncClient, Client, EventType, MuxdError, Selection


async def settled(result):
    """Lets one driver serve both forms."""
    return await result if inspect.isawaitable(result) else result


def describe(item, **more):
    fields = ("resource", "namespace", "name", "uid", "revision")
    return {name: getattr(item, name) for name in fields} | {"size": len(item.raw), **more}


def select(resources, namespace):
    return [Selection(resource, namespaces=namespace or ()) for resource in resources]


class Driver:
    def __init__(self, form):
        self._new_client = {"asyncio": AsyncClient, "blocking": Client}[form]
        self._next = {"asyncio": anext, "blocking": next}[form]
        self._client = self._watch = self._mirror = None

    async def connect(self, servers, **security):
        await self.close()
        self._client = self._new_client(servers, **security)

    async def close(self):
        await self._close(self._client)

    async def watch(self, resources, namespace="", cursor=""):
        await self._close(self._watch)
        self._watch = self._client.watch(*select(resources, namespace), cursor=cursor)

    async def read(self, count):
        events = []
        while len(events) < count:
            event = await settled(self._next(self._watch))
            if event.type is not EventType.BOOKMARK:
                more = {
                    name: getattr(event, name) for name in ("type", "cursor", "reason", "state")
                }
                events.append(describe(event, **more))
        return {"events": events, "cursor": self._watch.cursor}

    async def list(self, resources, namespace=""):
        result = await settled(self._client.list(*select(resources, namespace)))
        return {"revision": result.revision, "objects": [describe(o) for o in result.objects]}

    async def mirror(self, resources, namespace=""):
        await self._close(self._mirror)
        self._resources, self._changes = resources, deque()
        self._mirror = self._client.mirror(*select(resources, namespace))
        self._mirror.on_change(self._changes.append)

    async def wait_synced(self, timeout):
        await settled(self._mirror.wait_synced(timeout))

    async def wait_for(self, revision, timeout):
        await settled(self._mirror.wait_for(revision, timeout))

    async def dump(self):
        if not self._mirror.synced:
            return {}
        view = self._mirror.view()
        objects = [describe(item) for name in self._resources for item in view.list(name)]
        return {"revision": view.revision, "objects": objects}

    async def changes(self):
        taken = [self._changes.popleft() for _ in range(len(self._changes))]
        return {"changes": [describe(change.object, type=change.type) for change in taken]}

    async def staleness(self):
        reason = self._mirror.staleness
        return {"stale": bool(reason), "reason": reason}

    async def _close(self, thing):
        if thing:
            await settled(thing.close())


async def main(form):
    driver = Driver(form)
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        try:
            answer = await getattr(driver, command.pop("op"))(**command)
        except MuxdError as error:
            code = "_".join(re.findall("[A-Z][a-z]+", type(error).__name__)[:-1]).upper()
            answer = {"error": code, "retryable": error.retryable, "message": str(error)}
        print(json.dumps(answer or {}), flush=True)
    await driver.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
