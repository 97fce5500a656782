"""The control planes, and the client for them, are what other tests take them for."""

import contextlib

import pytest

from tests.harness.api import ApiError, revision_of


@pytest.mark.parametrize("resource", ["configmaps", "pods", "widgets.harness.test"])
async def test_writes_report_the_revisions_that_a_watch_sees(api, namespace, resource):
    await api.install_crd("widgets.harness.test", "Widget")
    fields = {"spec": {"containers": [{"name": "a", "image": "a"}]}} if resource == "pods" else {}
    created = await api.apply(resource, "a", namespace, {"x": "1", "y": None}, **fields)
    patched = await api.apply(resource, "a", namespace, {"x": None, "y": "2"})
    deleted = await api.delete(resource, "a", namespace)
    assert created["metadata"]["labels"] == {"x": "1"}
    assert patched["metadata"]["labels"] == {"y": "2"}

    watch = api.watch(resource, namespace, resourceVersion=revision_of(created))
    async with contextlib.aclosing(watch):
        assert revision_of((await anext(watch))["object"]) == revision_of(patched)
        while (event := await anext(watch))["type"] != "DELETED":
            pass
    assert revision_of(event["object"]) == revision_of(deleted)


def test_each_credential_signs_in_its_user(cluster, tmp_path):
    def whoami(**credentials):
        kubeconfig = cluster.write_kubeconfig(tmp_path / "kubeconfig", **credentials)
        username = "--output=jsonpath={.status.userInfo.username}"
        return cluster.kubectl(f"--kubeconfig={kubeconfig}", "auth", "whoami", username)

    (tmp_path / "token").write_text(cluster.tokens["bob"])
    certificate = {
        "client-certificate": str(cluster.client_cert_file),
        "client-key": str(cluster.client_key_file),
    }
    assert whoami() == whoami(user=certificate) == "admin"
    assert whoami(token=cluster.tokens["alice"]) == "alice"
    assert whoami(token_file=tmp_path / "token") == "bob"


async def test_split_cluster_counts_events_apart(split_cluster):
    async with split_cluster.api() as api:
        before = await api.revision("events")
        for number in range(5):
            await api.apply("configmaps", f"apart-{number}")
        assert await api.revision("events") < before + 5


async def test_compacting_and_restarting_expire_history(old_cluster):
    async with old_cluster.api() as api:
        old = revision_of(await api.apply("configmaps", "expiring", data={"n": "1"}))
        new = revision_of(await api.apply("configmaps", "expiring", data={"n": "2"}))
        assert old_cluster.compact() >= new
        with pytest.raises(ApiError, match="410"):
            await api.list("events", resourceVersion=old, resourceVersionMatch="Exact")

    old_cluster.stop_apiserver()
    old_cluster.start_apiserver()
    async with old_cluster.api() as api:
        [event] = [event async for event in api.watch("configmaps", resourceVersion=old)]
        assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
