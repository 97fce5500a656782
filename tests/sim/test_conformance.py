"""Each script runs against kube-apiserver and the simulator, and must get the same answers."""

import asyncio
import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any

import pytest

from muxd.sim import ResourceType
from tests.harness import addon
from tests.harness.api import Api, ApiError, revision_of

METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"
WATCH_LIST = {"sendInitialEvents": "true", "resourceVersionMatch": "NotOlderThan"}
BOOKMARK_FIELDS = ("apiVersion", "kind", "metadata")
FAR_AHEAD = 10**9


class Side:
    """One server, with its answers reduced to what two servers can have in common."""

    def __init__(self, api: Api, namespace: str) -> None:
        self.api = api
        self.namespace = namespace
        self.path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._writes: list[int] = []

    async def put(self, name: str, resource: str = "configmaps", **fields: Any) -> int:
        return self._wrote(await self.api.apply(resource, name, self.namespace, **fields))

    async def delete(self, name: str) -> int:
        return self._wrote(await self.api.delete("configmaps", name, self.namespace))

    async def ask(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self._reduce(await self.api.request(method, path, **options))
        except ApiError as error:
            return error.status, self._reduce({"details": {}} | json.loads(error.body))

    async def get(self, path: str = "", accept: str = "application/json", **query: Any) -> Any:
        return await self.ask("GET", path or self.path, params=query, headers={"Accept": accept})

    async def watch(self, count: int, resource: str = "configmaps", **query: Any) -> list[Any]:
        """The first events of a watch, or all of them if it ends sooner."""
        events = []
        watch = self.api.watch(resource, self.namespace, **query)
        async with asyncio.timeout(20), contextlib.aclosing(watch):
            async for event in watch:
                if event["type"] == "BOOKMARK":  # real ones add the zero values of their kind
                    event["object"] = {k: event["object"][k] for k in BOOKMARK_FIELDS}
                events.append(self._reduce(event))
                if len(events) == count:
                    break
        return events

    def _wrote(self, obj: dict[str, Any]) -> int:
        self._writes.append(revision_of(obj))
        return revision_of(obj)

    def _reduce(self, value: Any, key: str = "") -> Any:
        if key == "resourceVersion":
            # The real cluster also writes by itself, so count only the script's writes.
            return f"after write {sum(write <= int(value) for write in self._writes)}"
        if key in ("uid", "creationTimestamp", "continue", "message", "namespace"):
            return "..."
        if isinstance(value, list):
            return [self._reduce(item) for item in value]
        if isinstance(value, dict):
            kept = (k for k in value if k != "managedFields" and value[k] is not None)
            return {k: self._reduce(value[k], k) for k in kept}
        return value


@pytest.fixture
async def compare(api, namespace, sim, client):
    sim.cluster.apply("namespaces", namespace)

    async def run(script: Callable[[Side], Awaitable[Any]]) -> Any:
        real, simulated = await asyncio.gather(
            script(Side(api, namespace)), script(Side(client, namespace))
        )
        assert simulated == real
        return real

    return run


async def test_lists_and_gets(compare):
    async def script(side: Side):
        answers = {"empty": await side.get()}
        await side.put("b", labels={"app": "shop"}, data={"k": "1"})
        old = await side.put("a", data={"k": "1"})
        await side.put("a", data={"k": "2"})
        await side.put("c", labels={"app": "blog"})
        await side.delete("b")
        return answers | {
            "latest": await side.get(),
            "any": await side.get(resourceVersion=0, limit=1),
            "at least": await side.get(resourceVersion=old),
            "not older": await side.get(resourceVersion=old, resourceVersionMatch="NotOlderThan"),
            "exact": await side.get(resourceVersion=old, resourceVersionMatch="Exact"),
            "exact by limit": await side.get(resourceVersion=old, limit=5),
            "labels": await side.get(labelSelector="app!=blog"),
            "name": await side.get(fieldSelector="metadata.name=c"),
            "namespace": await side.get(
                "/api/v1/configmaps", fieldSelector=f"metadata.namespace={side.namespace}"
            ),
            "metadata": await side.get(accept=METADATA.format("List")),
            "get": await side.get(f"{side.path}/a"),
            "get metadata": await side.get(f"{side.path}/a", accept=METADATA.format("")),
        }

    answers = await compare(script)
    assert [item["metadata"]["name"] for item in answers["exact"]["items"]] == ["a", "b"]


@pytest.mark.parametrize("selector", ["", "keep"])
async def test_pages_show_one_revision_despite_writes(compare, selector):
    async def script(side: Side):
        for name in "abcde":
            await side.put(name, labels={"keep": ""} if name != "e" else {})
        pages, query = [], {"limit": 2, "labelSelector": selector}
        while True:
            pages.append(await side.get(**query))
            raw = await side.api.list("configmaps", side.namespace, **query)
            if "continue" not in raw["metadata"]:
                return pages
            query["continue"] = raw["metadata"]["continue"]
            await side.put(f"z{len(pages)}")
            await side.delete("de"[len(pages) - 1])

    assert len(await compare(script)) == 3


@pytest.mark.parametrize(
    "query",
    [
        {"resourceVersionMatch": "Exact"},
        {"resourceVersionMatch": "Exact", "resourceVersion": 0},
        {"resourceVersionMatch": "Newest", "resourceVersion": 5},
        {"resourceVersionMatch": "NotOlderThan", "resourceVersion": 5, "continue": "x"},
        {"resourceVersion": "x"},
        {"sendInitialEvents": "true"},
        {"continue": "x"},
        {"limit": "x"},
        {"labelSelector": "a b"},
        {"fieldSelector": "a"},
        {"fieldSelector": "data.k=v"},
        {"watch": 1, "sendInitialEvents": "true"},
        {"watch": 1, "resourceVersionMatch": "NotOlderThan", "resourceVersion": 5},
        {"watch": 1, "resourceVersion": "x"},
    ],
    ids=lambda query: "&".join(f"{key}={value}" for key, value in query.items()),
)
async def test_bad_options(compare, query):
    code, _ = await compare(lambda side: side.get(**query))
    assert code >= 400


async def test_what_is_not_there(compare):
    async def script(side: Side):
        return [
            await side.get(f"{side.path}/absent"),
            await side.get("/apis/apps/v1/namespaces/default/deployments/absent"),
            await side.get("/api/v1/widgets"),
            await side.get("/api/v1/namespaces/default/nodes"),
            await side.get(accept=METADATA.format("")),
            await side.get(accept="text/html"),
        ]

    assert [code for code, _ in await compare(script)] == [404, 404, 404, 404, 406, 406]


async def test_revisions_from_the_future(compare):
    async def script(side: Side):
        await side.put("a")
        return await asyncio.gather(
            side.get(resourceVersion=FAR_AHEAD),
            side.get(resourceVersion=FAR_AHEAD, resourceVersionMatch="Exact"),
            side.get(f"{side.path}/a", resourceVersion=FAR_AHEAD),
            side.watch(1, resourceVersion=FAR_AHEAD, allowWatchBookmarks=True, **WATCH_LIST),
            side.watch(1, resourceVersion=FAR_AHEAD, allowWatchBookmarks=True, timeoutSeconds=3),
        )

    listed, *_, plain_watch = await compare(script)
    assert listed[0] == 504 and plain_watch == []


async def test_compacted_revisions(compare, cluster, sim, api):
    async def script(side: Side):
        # Events have no watch cache that could outlast the compaction.
        path = f"/api/v1/namespaces/{side.namespace}/events"
        about = {"namespace": side.namespace}
        old = await side.put("a", "events", involvedObject=about)
        await side.put("b", "events", involvedObject=about)
        token = (await side.api.list("events", side.namespace, limit=1))["metadata"]["continue"]
        await side.put("c", "events", involvedObject=about)
        (cluster if side.api is api else sim.cluster).compact()
        return [
            await side.get(path, resourceVersion=old, resourceVersionMatch="Exact"),
            await side.get(path, **{"continue": token}),
            await side.watch(2, "events", resourceVersion=old),
        ]

    exact, continued, [event] = await compare(script)
    assert exact[0] == continued[0] == event["object"]["code"] == 410


async def test_watches(compare):
    async def script(side: Side):
        start = await side.put("a", labels={"app": "shop"}, data={"k": "1"})
        await side.put("a", data={"k": "2"})
        await side.put("a", labels={"app": "blog"}, data={"k": "3"})
        await side.put("a", labels={"app": "shop"})
        await side.put("b")
        await side.delete("a")
        marked = {"allowWatchBookmarks": True}
        return {
            "metadata": await side.get(accept=METADATA.format(""), watch=1, timeoutSeconds=1),
            "replay": await side.watch(5, resourceVersion=start),
            "selected": await side.watch(4, resourceVersion=start, labelSelector="app=shop"),
            "named": await side.watch(1, resourceVersion=start, fieldSelector="metadata.name=b"),
            "unset": await side.watch(2, **marked),
            "zero": await side.watch(2, resourceVersion=0, **marked),
            "watch-list": await side.watch(2, resourceVersion=start, **marked, **WATCH_LIST),
            "empty watch-list": await side.watch(1, "secrets", **marked, **WATCH_LIST),
            "unmarked": await side.watch(2, timeoutSeconds=1, **WATCH_LIST),
            "from now": await side.watch(
                1, timeoutSeconds=1, **WATCH_LIST | {"sendInitialEvents": False}
            ),
        }

    answers = await compare(script)
    assert [e["type"] for e in answers["selected"]] == ["MODIFIED", "DELETED", "ADDED", "DELETED"]


async def test_a_bookmark_precedes_the_timeout_except_for_events(compare):
    async def script(side: Side):
        start = await side.put("a")
        await side.put("a", "secrets")
        await side.get()  # only a fresh read tells a quiet watch cache that time has passed
        query = {"resourceVersion": start, "allowWatchBookmarks": True, "timeoutSeconds": 4}

        async def early_bookmark():
            started = time.monotonic()
            return await side.watch(1, **query), time.monotonic() - started < 3.9

        return await asyncio.gather(
            early_bookmark(),
            side.watch(1, "events", **query),
            side.watch(1, "events", allowWatchBookmarks=True, timeoutSeconds=3, **WATCH_LIST),
        )

    ([bookmark], early), events, _ = await compare(script)
    assert (bookmark["type"], early, events) == ("BOOKMARK", True, [])


async def test_a_watch_list_fails_in_stream_on_old_etcd(old_cluster, sim, client):
    async def script(side: Side):
        queries = (WATCH_LIST, {}, {"resourceVersion": 0})
        return [await side.watch(2, allowWatchBookmarks=True, **query) for query in queries]

    sim.faults.watch_list(mode="unsupported")
    async with old_cluster.api() as api:
        real = await script(Side(api, "default"))
    assert await script(Side(client, "default")) == real
    assert [event["object"]["code"] for [event] in real] == [500] * 3


async def test_writes(compare):
    async def script(side: Side):
        stale = await side.put("a", data={"k": "1", "gone": "1"})
        await side.put("a", data={"k": "2", "gone": None})
        a = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
        outdated = a | {"metadata": {"name": "a", "resourceVersion": str(stale)}}
        return [
            await side.put("a", data={"k": "2"}) == await side.put("a", data={"k": "2"}),
            await side.get(f"{side.path}/a"),
            await side.ask("POST", side.path, json=a),
            await side.ask("POST", "/api/v1/namespaces/absent/configmaps", json=a),
            await side.ask("POST", side.path, json=[]),
            await side.ask("POST", side.path, data="text"),
            await side.ask("PUT", f"{side.path}/a", json=outdated),
            await side.ask("PUT", f"{side.path}/b", json=a),
            await side.ask("PUT", f"{side.path}/a", json=a | {"data": {"k": "3"}}),
            await side.ask("PUT", f"{side.path}/a", json={"metadata": {"name": "a", "uid": "x"}}),
            await side.ask("DELETE", f"{side.path}/a", json={"preconditions": {"uid": "x"}}),
            await side.ask(
                "DELETE", f"{side.path}/a", json={"preconditions": {"resourceVersion": "1"}}
            ),
            await side.ask("DELETE", f"{side.path}/a"),
            await side.ask("DELETE", f"{side.path}/a"),
        ]

    unchanged_takes_no_revision, *_ = await compare(script)
    assert unchanged_takes_no_revision


async def test_custom_resources(compare, api, sim):
    gadgets = ResourceType("gadgets", "Gadget", group="sim.example.com", custom=True)
    sim.cluster.install(gadgets)
    await api.install_crd(gadgets.name, gadgets.kind)

    async def script(side: Side):
        await side.put("a", gadgets.name, spec={"size": 1})
        listed = await side.get(f"/apis/{gadgets.group}/v1/namespaces/{side.namespace}/gadgets")
        [item] = listed["items"]
        group = await side.get(f"/apis/{gadgets.group}")
        return listed["kind"], item["apiVersion"], item["kind"], item["spec"], group

    assert (await compare(script))[0] == "GadgetList"


async def test_discovery(compare, sim):
    ours = {(resource.group, resource.plural) for resource in sim.cluster.types}

    def essentials(entry: dict[str, Any]) -> dict[str, Any]:
        unmodelled = ("storageVersionHash", "categories", "subresources", "responseKind")
        verbs = set(entry["verbs"]) - {"deletecollection"}
        return {k: v for k, v in entry.items() if k not in unmodelled} | {"verbs": verbs}

    async def script(side: Side):
        found = {}
        for group, plural in ours:
            legacy = await side.get(f"/apis/{group}/v1" if group else "/api/v1")
            [entry] = [e for e in legacy["resources"] if e["name"] == plural]
            found["legacy", group, plural] = essentials(entry)
        for root in ("/api", "/apis"):
            aggregated = await side.get(root, accept=AGGREGATED)
            for item in aggregated["items"]:
                group = item["metadata"].get("name", "")
                for entry in item["versions"][0]["resources"]:
                    if (group, entry["resource"]) in ours:
                        kind = entry["responseKind"]["kind"]
                        found["aggregated", group, entry["resource"]] = essentials(entry), kind
        groups = (await side.get("/apis"))["groups"]
        found["apps"] = [group for group in groups if group["name"] == "apps"]
        found["core"] = (await side.get("/api"))["versions"]
        for name in ("v1.", "v1.apps"):
            spec = (await side.api.get("apiservices.apiregistration.k8s.io", name))["spec"]
            found[name] = spec.get("group"), spec["version"], spec.get("service")
        return found

    assert len(await compare(script)) == 2 * len(ours) + 4


async def test_an_add_on_without_revisions_or_a_watch(addon_cluster, sim, client):
    async def script(side: Side):
        listed = await side.api.list(addon.GAUGES)
        stamped = {"resourceVersion" in item["metadata"] for item in listed["items"]}
        return listed["metadata"], stamped, await side.get(addon.PATH, watch=1)

    traits = {"namespaced": False, "resource_versions": "none", "watchable": False}
    gauges = ResourceType("gauges", "Gauge", group=addon.GROUP, aggregated=True, **traits)
    sim.cluster.install(gauges)
    sim.cluster.apply(addon.GAUGES, addon.NAMES[0])
    async with addon_cluster.api() as api:
        real = await script(Side(api, "default"))
    assert await script(Side(client, "default")) == real
    metadata, stamped, (code, _) = real
    assert (metadata, stamped, code) == ({}, {False}, 405)
