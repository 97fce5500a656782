"""Two ways to watch releases and monitors as one stream, which starts after a cursor if given."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

import aiohttp

from muxd.demo.stage import RESOURCES, Stage
from muxd.sim import ResourceType
from muxd_client import AsyncClient, Event, EventType

Merge = Callable[[Stage, str], AsyncGenerator[Event]]


async def through_muxd(stage: Stage, cursor: str) -> AsyncGenerator[Event]:
    async with AsyncClient(str(stage.daemon.grpc_address)) as client:
        async for event in client.watch(*(r.name for r in RESOURCES), cursor=cursor):
            yield event


async def by_arrival(stage: Stage, cursor: str) -> AsyncGenerator[Event]:
    """The obvious way, and a wrong one. Its cursor is the last resourceVersion passed on."""
    async with aiohttp.ClientSession(stage.sim.url, raise_for_status=True) as http:
        if not cursor:
            for resource in RESOURCES:
                async with http.get(_path(resource)) as response:
                    listed = await response.json()
                cursor = cursor or listed["metadata"]["resourceVersion"]
                for item in listed["items"]:
                    yield _event(resource, "ADDED", item)
            yield Event(type=EventType.SYNCED, revision=int(cursor), cursor=cursor)

        arrivals: asyncio.Queue[Event] = asyncio.Queue()

        async def forward(resource: ResourceType) -> None:
            query = {"watch": "true", "resourceVersion": cursor}
            async with http.get(_path(resource), params=query) as response:
                async for line in response.content:
                    frame = json.loads(line)
                    arrivals.put_nowait(_event(resource, frame["type"], frame["object"]))

        watches = [asyncio.create_task(forward(resource)) for resource in RESOURCES]
        try:
            while True:
                yield await arrivals.get()
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.wait(watches)


def _path(resource: ResourceType) -> str:
    return f"/apis/{resource.group}/{resource.versions[0]}/{resource.plural}"


def _event(resource: ResourceType, kind: str, obj: dict[str, Any]) -> Event:
    metadata = obj["metadata"]
    return Event(
        type=EventType(kind),
        resource=resource.name,
        name=metadata["name"],
        revision=int(metadata["resourceVersion"]),
        cursor=metadata["resourceVersion"],
        raw=json.dumps(obj).encode(),
    )
