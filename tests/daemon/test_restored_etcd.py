"""etcd goes back to a backup while muxd is cut off from it."""

import asyncio

import pytest

from muxd_client import Selection
from tests.harness.cluster import ControlPlane
from tests.harness.proxy import FaultProxy
from tests.harness.wait import until


@pytest.fixture(scope="module")
def backed_up():
    with ControlPlane() as cluster:
        cluster.back_up()
        yield cluster


@pytest.mark.parametrize(
    ("overtaken", "noticed"), [(False, True), (True, True), (True, False)], ids=str
)
async def test_everyone_is_reset_whether_or_not_new_writes_pass_the_old_revision(
    backed_up, start, overtaken, noticed
):
    both = [Selection(resource, namespaces="default") for resource in ("configmaps", "secrets")]
    await asyncio.to_thread(backed_up.restore)
    async with FaultProxy(backed_up) as proxy:
        muxd = await start(proxy.kubeconfig)
        merged = await muxd.subscribe(*both).synced()
        alone = await muxd.subscribe(Selection("endpoints", namespaces="default")).synced()
        async with backed_up.api() as api:
            for i in range(40):
                await api.apply("configmaps", "lost", labels={"i": str(i)})
            await api.apply("secrets", "lost")
            await api.apply("endpoints", "lost")
        await until(lambda: len(merged.state) == 2 and "lost" in alone.names)

        # Unnoticed, all that muxd sees is one broken watch, which it reopens at the first try.
        proxy.offline() if noticed else proxy.blackhole()
        await asyncio.to_thread(backed_up.restore)
        async with backed_up.api() as api:
            for resource in ("configmaps", "secrets", "endpoints"):
                await api.list(resource)  # So that each watch cache starts before the writes.
            for i in range(80 if overtaken else 1):
                await api.apply("serviceaccounts", "unwatched", labels={"i": str(i)})
            await api.apply("configmaps", "new")
        proxy.online()
        if not noticed:
            proxy.cut()

        await until(lambda: merged.names == {"new"} and "lost" not in alone.names, 60)
        reason = "diverged" if overtaken else "restored"
        assert (merged.resets[0], alone.resets[0]) == (reason, reason)
