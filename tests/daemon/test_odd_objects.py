"""Objects that the API server accepts and few parsers do. One must not take its source down."""

import pytest

from muxd_client import Selection

REVISIONS = "/apis/apps/v1/namespaces/{}/controllerrevisions"


@pytest.mark.parametrize(
    ("value", "served"),
    [
        (b"[" * 5000 + b"]" * 5000, None),
        (rb'"\ud800 \\ud800 \ud83d\ude00"', rb'"\ufffd \\ud800 \ud83d\ude00"'),
        (b'"\xff"', None),
    ],
    ids=["deep", "half a surrogate pair", "not UTF-8"],
)
async def test_an_odd_object_is_watched_and_listed(cluster, api, namespace, start, value, served):
    async def subscribe():
        muxd = await start(cluster.kubeconfig)
        return await muxd.subscribe(
            Selection("controllerrevisions", namespaces=[namespace])
        ).synced()

    live = await subscribe()
    body = b'{"metadata":{"name":"odd"},"revision":1,"data":{"a":%b}}' % value
    url, headers = api.url + REVISIONS.format(namespace), {"Content-Type": "application/json"}
    async with api._session.post(url, data=body, headers=headers) as response:
        assert response.status == 201
    try:
        late = await subscribe()
        await live.reached(late.state["controllerrevisions.apps", "odd"].revision)
    finally:
        async with api._session.delete(f"{url}/odd") as response:
            await response.read()
    for subscriber in (live, late):
        added = next(event for event in subscriber.events if event.name == "odd")
        assert (served or value) in added.raw
        assert not subscriber.resets
