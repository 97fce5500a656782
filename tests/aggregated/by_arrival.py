"""Applications served the hand-written way: two watches per client, merged as events arrive."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

from aiohttp import web

from tests.harness.api import Api, Object


@contextlib.asynccontextmanager
async def serving(api: Api, namespace: str) -> AsyncIterator[str]:
    """Yield the URL of a server that answers every path with the namespace's Applications."""

    async def application(release: Object, revision: str) -> Object:
        name = release["metadata"]["name"]
        monitors = await api.list("monitors", namespace, labelSelector=f"release={name}")
        return {
            "apiVersion": "apps.example/v1",
            "kind": "Application",
            "metadata": {"namespace": namespace, "name": name, "resourceVersion": revision},
            "spec": release["spec"],
            "status": {"workloads": len(monitors["items"])},
        }

    async def relay(resource: str, after: str, response: web.StreamResponse) -> None:
        async for event in api.watch(resource, namespace, resourceVersion=after):
            release, metadata = event["object"], event["object"]["metadata"]
            if resource == "monitors":
                release = await api.get("releases", metadata["labels"]["release"], namespace)
            changed = await application(release, metadata["resourceVersion"])
            await response.write(
                f"{json.dumps({'type': 'MODIFIED', 'object': changed})}\n".encode()
            )

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if "sendInitialEvents" in request.query:
            return web.Response(status=400)  # client-go then lists.
        if "watch" not in request.query:
            releases = await api.list("releases", namespace)
            revision = releases["metadata"]["resourceVersion"]
            items = [await application(release, revision) for release in releases["items"]]
            head = {"apiVersion": "apps.example/v1", "kind": "ApplicationList"}
            return web.json_response({**head, "metadata": releases["metadata"], "items": items})
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            for resource in ("releases", "monitors"):
                tasks.create_task(relay(resource, request.query["resourceVersion"], response))
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
