"""A plain HTTP client for the shim, which shows statuses, headers and how a stream ends."""

import json

from tests.harness.api import lines

CONFIGMAPS = "/api/v1/configmaps"
WATCH_LIST = {
    "watch": "1",
    "sendInitialEvents": "true",
    "resourceVersionMatch": "NotOlderThan",
    "allowWatchBookmarks": "true",
}


async def events(response):
    assert response.status == 200, await response.text()
    async for line in lines(response.content):
        yield json.loads(line)


async def until_synced(stream):
    """The names of the initial events, and the bookmark's revision."""
    names = []
    async for event in stream:
        metadata = event["object"]["metadata"]
        if event["type"] == "BOOKMARK":
            assert metadata["annotations"] == {"k8s.io/initial-events-end": "true"}
            return names, int(metadata["resourceVersion"])
        assert event["type"] == "ADDED", event
        names.append(metadata["name"])
    raise AssertionError("the watch ended before its initial events did")


def summary(event):
    metadata = event["object"]["metadata"]
    return event["type"], metadata.get("name"), int(metadata["resourceVersion"])


async def listed(response):
    """A list's names, and where it came from."""
    assert response.status == 200, await response.text()
    names = [item["metadata"]["name"] for item in (await response.json())["items"]]
    return names, response.headers["X-Muxd-Served-From"]
