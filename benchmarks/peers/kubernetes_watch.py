"""Reads Pod events with kubernetes-asyncio's Watch, and answers with what that took.

Each line of input asks for a number of events after a revision, as models or as dictionaries.
"""

import asyncio
import json
import sys
import time

import uvloop
from kubernetes_asyncio import client, watch


async def read(pods: client.CoreV1Api, after: int, events: int, models: bool) -> dict[str, float]:
    seen, began, cpu_began = 0, time.monotonic(), time.process_time()
    async with watch.Watch(return_type=None if models else "object") as stream:
        async for _ in stream.stream(pods.list_pod_for_all_namespaces, resource_version=str(after)):
            if not seen:  # The clocks leave connecting out.
                began, cpu_began = time.monotonic(), time.process_time()
            if (seen := seen + 1) > events:
                return {"cpu": time.process_time() - cpu_began, "wall": time.monotonic() - began}
    sys.exit(f"the watch ended after {seen} events")


async def main(url: str) -> None:
    async with client.ApiClient(client.Configuration(host=url)) as api:
        while line := await asyncio.to_thread(sys.stdin.readline):
            print(json.dumps(await read(client.CoreV1Api(api), **json.loads(line))), flush=True)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
