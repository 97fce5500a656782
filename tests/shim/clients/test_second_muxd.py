"""A muxd whose upstream is another muxd, which has kube-apiserver for its own."""

import pytest

from muxd_client import Selection
from tests.harness.api import revision_of
from tests.harness.wait import until


@pytest.fixture(params=["all", "stream"])
async def subscriber(request, namespace, muxd, start, kubeconfig_of):
    second = await start(kubeconfig_of(muxd), proofs=request.param)
    selections = (Selection(name, namespaces=namespace) for name in ("configmaps", "secrets"))
    return await second.subscribe(*selections).synced()


async def test_it_orders_two_resources_although_a_stream_below_the_first_is_held(
    api, proxy, namespace, subscriber
):
    proxy.hold("secrets")
    first = revision_of(await api.apply("secrets", "s", namespace))
    second = revision_of(await api.apply("configmaps", "c", namespace))
    assert (await subscriber.told("stalled")).resource == "secrets"
    assert subscriber.changes == []

    proxy.release("secrets")
    await subscriber.reached(second)
    assert subscriber.changes == [("ADDED", "s", first), ("ADDED", "c", second)]
    assert not subscriber.resets


async def test_it_learns_through_the_first_that_a_quiet_resource_has_nothing_earlier(
    api, proxy, namespace, subscriber
):
    # A revision that neither watch accounts for, so that only a proof can release the next.
    await api.apply("serviceaccounts", "unwatched", namespace)
    revision = revision_of(await api.apply("configmaps", "c", namespace))
    await subscriber.reached(revision)
    assert subscriber.changes == [("ADDED", "c", revision)]
    assert not subscriber.resets
    await until(lambda: proxy.open_watches("configmaps") == proxy.open_watches("secrets") == 1)
