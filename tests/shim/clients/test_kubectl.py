"""kubectl, through muxd, on kube-apiserver."""

import json

import pytest

from tests.harness.api import ApiError
from tests.harness.wait import until


@pytest.fixture
def manifest(tmp_path):
    def write(**data):
        path = tmp_path / "manifest.json"
        head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}
        path.write_text(json.dumps(head | {"data": data}))
        return path

    return write


def lists_of(proxy, resource):
    """The lists that reached upstream. muxd's own checks ask for metadata only."""
    return [
        request
        for request in proxy.requests
        if request.resource == resource
        and not request.is_watch
        and "PartialObjectMetadata" not in request.accept
    ]


async def test_get_prints_the_columns_of_the_api_server(api, namespace, muxd, kubectl):
    await api.apply("configmaps", "web", namespace, data={"a": "1", "b": "2"})
    for arguments in ["cm"], ["cm", "web"]:
        table = await (await kubectl(muxd, "get", *arguments)).output()
        assert [row.split()[:2] for row in table.splitlines()] == [["NAME", "DATA"], ["web", "2"]]


async def test_get_as_json_is_paged_from_memory_and_equals_upstream(
    api, cluster, proxy, namespace, muxd, kubectl
):
    for name, app in ("a", "shop"), ("b", "blog"), ("c", "shop"), ("d", "shop"):
        await api.apply("configmaps", name, namespace, labels={"app": app})
    await (await kubectl(muxd, "get", "cm", "-o", "name")).output()  # Starts the source.
    before = lists_of(proxy, "configmaps")

    get = ["get", "cm", "-n", namespace, "-l", "app=shop", "--chunk-size=2", "-o", "json"]
    listed = json.loads(await (await kubectl(muxd, *get)).output())
    assert [item["metadata"]["name"] for item in listed["items"]] == ["a", "c", "d"]
    assert listed == json.loads(cluster.kubectl(*get))
    assert lists_of(proxy, "configmaps") == before


async def test_get_of_what_does_not_exist(muxd, kubectl):
    get = await kubectl(muxd, "get", "cm", "absent")
    assert await get.finish() == 1
    assert '(NotFound): configmaps "absent" not found' in get.stderr


def table_events(output):
    return [tuple(row.split()[:2]) for row in output.splitlines()[1:]]


def json_events(output):
    events = map(json.loads, output.splitlines())
    return [(event["type"], event["object"]["metadata"]["name"]) for event in events]


@pytest.mark.parametrize(
    ("flags", "parse"), [([], table_events), (["-o", "json"], json_events)], ids=["table", "json"]
)
async def test_get_watch(api, namespace, muxd, kubectl, flags, parse):
    await api.apply("configmaps", "old", namespace)
    watch = await kubectl(muxd, "get", "cm", "-w", "--output-watch-events", *flags)
    await watch.until(lambda: parse(watch.stdout), "the first row")

    await api.apply("configmaps", "new", namespace)
    await api.apply("configmaps", "new", namespace, data={"n": "1"})
    await api.delete("configmaps", "old", namespace)
    await watch.until(lambda: ("DELETED", "old") in parse(watch.stdout), "the deletion")
    assert parse(watch.stdout) == [
        ("ADDED", "old"),
        ("ADDED", "new"),
        ("MODIFIED", "new"),
        ("DELETED", "old"),
    ]
    assert watch.stderr == ""


@pytest.mark.parametrize("watch_list", ["true", "false"], ids=["watch-list", "list"])
async def test_wait_for_delete(api, namespace, muxd, kubectl, monkeypatch, watch_list):
    monkeypatch.setenv("KUBE_FEATURE_WatchListClient", watch_list)
    await api.apply("configmaps", "web", namespace)
    wait = await kubectl(muxd, "wait", "--for=delete", "cm/web")
    await subscribed(muxd)
    await api.delete("configmaps", "web", namespace)
    assert await wait.output() == "configmap/web condition met\n"


async def test_apply_and_delete_with_forward_writes(api, namespace, start, kubectl, manifest):
    muxd = await start(forward_writes=True)
    for value, outcome in ("1", "created"), ("2", "configured"):
        apply = await kubectl(muxd, "apply", "-f", manifest(n=value))
        assert await apply.output() == f"configmap/web {outcome}\n"
        assert (await api.get("configmaps", "web", namespace))["data"] == {"n": value}

    # The finalizer makes kubectl watch for the object to go.
    await api.apply("configmaps", "web", namespace, metadata={"finalizers": ["muxd.example/hold"]})
    delete = await kubectl(muxd, "delete", "cm", "web")
    await subscribed(muxd)
    await api.patch("configmaps", "web", {"metadata": {"finalizers": None}}, namespace)
    assert '"web" deleted' in await delete.output()
    with pytest.raises(ApiError, match="404"):
        await api.get("configmaps", "web", namespace)


async def test_without_forward_writes_kubectl_is_told_of_the_flag(
    api, namespace, muxd, kubectl, manifest
):
    before = await api.apply("configmaps", "web", namespace, data={"n": "1"})
    for arguments in ["apply", "-f", manifest(n="2")], ["delete", "cm", "web"]:
        write = await kubectl(muxd, *arguments)
        assert await write.finish() == 1
        assert "--forward-writes" in write.stderr
    assert await api.get("configmaps", "web", namespace) == before


async def subscribed(muxd):
    """Wait until kubectl has a watch open on muxd's memory."""

    async def is_watching():
        return (await muxd.client.status()).subscriptions

    await until(is_watching, 30, "kubectl to watch")
