"""Applications served the hand-written way: two watches per client, merged as events arrive."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

from aiohttp import web

from tests.harness.api import Api, Object

_RESOURCE = {"name": "applications", "kind": "Application", "namespaced": True}
_DISCOVERY = {
    "/apis": {"groups": [{"name": "apps.example", "versions": [{"version": "v1"}]}]},
    "/apis/apps.example/v1": {"resources": [_RESOURCE | {"verbs": ["list", "watch"]}]},
}


@contextlib.asynccontextmanager
async def serving(api: Api, namespace: str) -> AsyncIterator[str]:
    """Yield the URL of a server that has discovery, and the namespace's Applications."""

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

    async def relay(resource: str, after: str | None, response: web.StreamResponse) -> None:
        async for event in api.watch(resource, namespace, resourceVersion=after):
            release, metadata = event["object"], event["object"]["metadata"]
            if event["type"] != "ERROR":
                if resource == "monitors":
                    event["type"] = "MODIFIED"
                    release = await api.get("releases", metadata["labels"]["release"], namespace)
                event["object"] = await application(release, metadata["resourceVersion"])
            await response.write(f"{json.dumps(event)}\n".encode())

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        if not request.path.endswith("/applications"):
            found = _DISCOVERY.get(request.path)
            return web.json_response(found) if found else web.Response(status=404)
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
        after = request.query.get("resourceVersion")
        try:
            async with asyncio.TaskGroup() as tasks:
                for resource in ("releases", "monitors"):
                    tasks.create_task(relay(resource, after, response))
        except* ConnectionResetError:
            pass  # The client left, and a write came before aiohttp's cancellation.
        return response

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
