"""client-go's informers, through muxd, on kube-apiserver."""

import pytest

from tests.harness.api import revision_of
from tests.harness.wait import until

GO_TYPES = {
    "typed": "*v1.ConfigMap",
    "dynamic": "*unstructured.Unstructured",
    "metadata": "*v1.PartialObjectMetadata",
}

either_mode = pytest.mark.parametrize("watch_list", [True, False], ids=["watch-list", "list"])


def from_memory(watch_list):
    """All that an informer should ever ask. The exact list is the inconsistency detector's."""
    kinds = ("watch-list", "exact list") if watch_list else ("list", "watch")
    return [(kind, 200, "memory") for kind in kinds]


@either_mode
@pytest.mark.parametrize("client", GO_TYPES)
async def test_an_informer_follows_changes_from_memory(
    api, namespace, muxd, informer, client, watch_list
):
    old = revision_of(await api.apply("configmaps", "old", namespace, data={"n": "1"}))
    running = await informer(muxd, client=client, watch_list=watch_list)
    await running.synced()
    assert running.changes == [("add", "old", old)]

    await api.apply("configmaps", f"beside-{namespace}", "default")
    changes = [
        ("add", "new", revision_of(await api.apply("configmaps", "new", namespace))),
        ("delete", "old", revision_of(await api.delete("configmaps", "old", namespace))),
    ]
    updated = await api.apply("configmaps", "new", namespace, {"app": "shop"}, data={"n": "2"})
    changes.append(("update", "new", revision_of(updated)))
    await running.saw(changes[-1])

    assert running.changes == [("add", "old", old), *changes]
    assert running.requests == from_memory(watch_list)
    [update] = running.of("update")
    assert update["goType"] == GO_TYPES[client]
    assert update["object"]["metadata"] == updated["metadata"]
    assert update["object"].get("data") == (None if client == "metadata" else {"n": "2"})


@either_mode
async def test_an_informer_syncs_on_an_empty_collection(muxd, informer, watch_list):
    running = await informer(muxd, watch_list=watch_list)
    await running.watching()
    assert (running.changes, running.requests) == ([], from_memory(watch_list))


@pytest.mark.parametrize("outage", ["offline", "blackhole"])
async def test_informers_ride_out_an_outage(
    api, proxy, namespace, start, informer, outage, record_property
):
    # A silent connection is noticed only some time after its watch should have ended. That is
    # slow even so, which is why both modes share one outage.
    muxd = await start(watch_timeout=1, unreachable_after=2)

    async def in_each_mode():
        informers = {mode: await informer(muxd, watch_list=mode) for mode in (True, False)}
        for running in informers.values():
            await running.watching()
            assert running.changes == [("add", "old", old)]
        return informers

    async def is_stale():
        [source] = (await muxd.client.status()).sources
        return source.state == "stale"

    old = revision_of(await api.apply("configmaps", "old", namespace))
    veterans = await in_each_mode()
    getattr(proxy, outage)()
    missed = [
        ("add", "new", revision_of(await api.apply("configmaps", "new", namespace))),
        ("delete", "old", revision_of(await api.delete("configmaps", "old", namespace))),
    ]
    newcomers = await in_each_mode()
    for mode, running in newcomers.items():
        record_property(f"seconds to sync, watch-list {mode}", running.of("synced")[0]["seconds"])

    await until(is_stale, 60)
    proxy.online()
    for running in *veterans.values(), *newcomers.values():
        await running.saw(missed[-1])
        assert running.changes == [("add", "old", old), *missed]

    for mode, running in veterans.items():
        assert running.requests == from_memory(mode)
    # A watch-list asks for the latest state, which muxd cannot vouch for without upstream.
    (kind, status, _), *fallback = newcomers[True].requests
    assert (kind, status) == ("watch-list", 503)
    assert fallback == newcomers[False].requests == from_memory(watch_list=False)
    assert all(request["warning"] for request in newcomers[True].of("request")[1:])
