"""kubernetes-asyncio's `Watch`, through muxd, on kube-apiserver."""

import asyncio

import pytest
from kubernetes_asyncio import client, config, watch

from tests.harness.api import revision_of
from tests.harness.wait import until


@pytest.fixture
async def core(muxd, kubeconfig_of):
    async with await config.new_client_from_config(str(kubeconfig_of(muxd))) as api_client:
        yield client.CoreV1Api(api_client)


async def events(core, namespace, **options):
    """Yield the type, name and revision of each event of one watch."""
    async with watch.Watch().stream(
        core.list_namespaced_config_map, namespace, **options
    ) as stream:
        async for event in stream:
            metadata = event["object"].metadata
            yield event["type"], metadata.name, int(metadata.resource_version)


def change(kind, obj):
    return kind, obj["metadata"]["name"], revision_of(obj)


async def test_a_watch_gives_the_current_objects_and_then_changes(api, namespace, core):
    old = await api.apply("configmaps", "web", namespace)
    stream = events(core, namespace)
    async with asyncio.timeout(30):
        assert await anext(stream) == change("ADDED", old)
        updated = await api.apply("configmaps", "web", namespace, data={"n": "1"})
        assert await anext(stream) == change("MODIFIED", updated)
        deleted = await api.delete("configmaps", "web", namespace)
        assert await anext(stream) == change("DELETED", deleted)
    await stream.aclose()


async def test_a_watch_from_a_list_does_not_replay_what_the_list_shows(api, namespace, core):
    """The list's last change is a deletion, so its revision is that of none of its items."""
    for name in "kept", "gone":
        await api.apply("configmaps", name, namespace)
    await core.list_namespaced_config_map(namespace)
    await api.delete("configmaps", "gone", namespace)
    listed = await core.list_namespaced_config_map(namespace)
    assert [item.metadata.name for item in listed.items] == ["kept"]

    deleted = await api.delete("configmaps", "kept", namespace)
    options = {"resource_version": listed.metadata.resource_version, "timeout_seconds": 1}
    assert [e async for e in events(core, namespace, **options)] == [change("DELETED", deleted)]


async def test_short_watches_miss_nothing(api, proxy, namespace, core):
    """Objects come and go during the watches, as they expire, and while none is open."""
    revision = (await core.list_namespaced_config_map(namespace)).metadata.resource_version
    await until(lambda: proxy.open_watches("configmaps"))
    upstream_watches = sum(request.is_watch for request in proxy.requests)
    written, received = [], []

    async def live_and_die():
        name = f"o{len(written)}"
        written.append(change("ADDED", await api.apply("configmaps", name, namespace)))
        written.append(
            change("MODIFIED", await api.apply("configmaps", name, namespace, {"a": ""}))
        )
        written.append(change("DELETED", await api.delete("configmaps", name, namespace)))

    async def watch_for_a_second():
        after = received[-1][2] if received else revision
        async for event in events(core, namespace, resource_version=str(after), timeout_seconds=1):
            received.append(event)

    async with asyncio.timeout(60):
        for _ in range(5):
            await live_and_die()
            watching = asyncio.create_task(watch_for_a_second())
            while not watching.done():
                await live_and_die()
            await watching
        while received[-1:] != written[-1:]:
            await watch_for_a_second()

    assert received == written
    assert sum(request.is_watch for request in proxy.requests) == upstream_watches
