"""The example server, through the aggregator. One module, so that one cluster serves all of it."""

import asyncio
import contextlib
import copy
import json

import pytest

from tests.aggregated import by_arrival
from tests.check.runs import TOLERANT, named, together
from tests.check.runs import run as check
from tests.harness import go
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.proxy import FaultProxy
from tests.harness.wait import until
from tests.shim.clients.programs import Informer

pytestmark = pytest.mark.timeout(120, func_only=True)  # Fixtures may have to compile.

APPS = "applications.apps.example"
INTERNAL = {"deploy.example/internal": "true"}


def path_of(namespace, name=""):
    return f"/apis/apps.example/v1/namespaces/{namespace}/applications/{name}".rstrip("/")


def content(obj):
    """One state can have several resourceVersions."""
    return obj | {"metadata": obj["metadata"] | {"resourceVersion": ""}}


async def status_of(request):
    with pytest.raises(ApiError) as failure:
        await request
    return failure.value.status


async def add_monitor(api, namespace, name, release):
    return await api.apply("monitors", name, namespace, {"release": release}, ready=True)


@contextlib.asynccontextmanager
async def watching(api, namespace, **query):
    """Yield a function that waits for the next event."""
    async with contextlib.aclosing(api.watch(APPS, namespace, **query)) as events:
        yield lambda: asyncio.wait_for(anext(events), 20)


async def test_without_muxd_the_server_is_available_and_answers_503(example, api, namespace):
    await api.apply("releases", "db", namespace, spec={})
    new = {"apiVersion": "apps.example/v1", "kind": "Application", "metadata": {"name": "web"}}

    assert not example.is_ready()
    assert (await api.request("GET", "/apis/apps.example/v1"))["resources"]
    assert await status_of(api.request("GET", path_of(namespace))) == 503
    assert await status_of(api.request("GET", path_of(namespace, "db"))) == 503
    assert await status_of(api.request("GET", path_of(namespace), params={"watch": "1"})) == 503
    assert await status_of(api.request("POST", path_of(namespace), json=new)) == 503
    assert await status_of(api.get("releases", "web", namespace)) == 404
    for name in ("db", "absent"):  # Or the answer would tell which releases exist.
        assert await status_of(api.request("DELETE", path_of(namespace, name))) == 503


async def test_kubectl(muxd, api, namespace, kubectl, tmp_path):
    async def run(*arguments):
        return await (await kubectl(*arguments)).output()

    async def apply(version):
        head = {"apiVersion": "apps.example/v1", "kind": "Application", "metadata": {"name": "db"}}
        (tmp_path / "db.json").write_text(json.dumps({**head, "spec": {"version": version}}))
        return await run("apply", "-f", tmp_path / "db.json")

    assert "created" in await apply("1")
    line = '-o=jsonpath={.type} {.object.spec.version} {.object.status.ready}{"\\n"}'
    watch = await kubectl("get", APPS, "-w", "--output-watch-events", line)
    await watch.until(lambda: watch.stdout, "the first line")
    assert "configured" in await apply("2")
    await run("patch", APPS, "db", "--type=merge", '-p={"spec":{"version":"3"}}')
    assert (await api.get("releases", "db", namespace))["spec"] == {"version": "3"}
    await add_monitor(api, namespace, "db-0", "db")
    assert "db" in await run("get", APPS)

    wait = await kubectl("wait", "--for=delete", f"{APPS}/db", "-v=6")
    await wait.until(lambda: "watch=true" in wait.stderr, "kubectl wait to watch")
    assert "deleted" in await run("delete", APPS, "db")
    assert await wait.finish() == 0
    await watch.until(lambda: "DELETED" in watch.stdout, "the deletion")
    assert watch.stdout.splitlines() == [
        "ADDED 1 0",
        "MODIFIED 2 0",
        "MODIFIED 3 0",
        "MODIFIED 3 1",
        "DELETED 3 1",
    ]


async def test_only_a_changed_release_makes_a_write_stale(muxd, api, namespace):
    path = path_of(namespace, "db")
    await api.apply("releases", "db", namespace, spec={"version": "1"})
    read = await api.get(APPS, "db", namespace)
    await add_monitor(api, namespace, "db-0", "db")

    written = await api.request("PUT", path, json=read | {"spec": {"version": "2"}})

    assert content(written) == content(await api.get(APPS, "db", namespace))
    assert written["status"]["ready"] == 1
    assert await status_of(api.request("PUT", path, json=read)) == 409
    stale = {"preconditions": {"resourceVersion": read["metadata"]["resourceVersion"]}}
    assert await status_of(api.request("DELETE", path, json=stale)) == 409
    assert await status_of(api.request("DELETE", path, json={"preconditions": {"uid": "x"}})) == 409


async def test_no_verb_reaches_a_release_that_is_not_selected(muxd, api, namespace):
    hidden = await api.apply("releases", "db", namespace, INTERNAL, spec={"version": "secret"})
    path = path_of(namespace, "db")
    app = {"apiVersion": "apps.example/v1", "kind": "Application", "metadata": {"name": "db"}}

    assert await status_of(api.get(APPS, "db", namespace)) == 404
    assert await status_of(api.patch(APPS, "db", {}, namespace)) == 404
    assert await status_of(api.request("PUT", path, json=app)) == 404
    assert await status_of(api.request("DELETE", path)) == 404
    assert await status_of(api.request("POST", path_of(namespace), json=app)) == 409
    assert await api.get("releases", "db", namespace) == hidden


async def test_a_write_that_would_leave_the_selection_is_refused(muxd, api, namespace):
    release = await api.apply("releases", "db", namespace, spec={})
    new = {"metadata": {"name": "web", "labels": INTERNAL}}

    assert await status_of(api.create(APPS, new, namespace=namespace)) == 422
    assert (
        await status_of(api.patch(APPS, "db", {"metadata": {"labels": INTERNAL}}, namespace)) == 422
    )
    assert (await api.list("releases", namespace))["items"] == [release]


async def test_writes_do_not_wait_for_the_view(muxd, api, proxy, namespace):
    proxy.hold("releases")
    await api.create(APPS, {"metadata": {"name": "db"}}, namespace=namespace)
    patched = await api.patch(APPS, "db", {"spec": {"version": "2"}}, namespace)
    trial = {"apiVersion": "apps.example/v1", "kind": "Application", "metadata": {"name": "web"}}
    dry = await api.request("POST", path_of(namespace), json=trial, params={"dryRun": "All"})

    assert (await api.list(APPS, namespace, resourceVersion=0))["items"] == []
    assert "resourceVersion" not in dry["metadata"]
    proxy.release("releases")
    assert [*map(content, (await api.list(APPS, namespace))["items"])] == [content(patched)]


async def test_a_monitor_deleted_while_a_client_is_away_shows_on_resume(muxd, api, namespace):
    await api.apply("releases", "db", namespace, spec={})
    await add_monitor(api, namespace, "db-0", "db")
    listed = await api.list(APPS, namespace)
    assert listed["items"][0]["status"]["workloads"] == 1

    await api.delete("monitors", "db-0", namespace)

    async with watching(api, namespace, resourceVersion=revision_of(listed)) as event:
        change = await event()
    assert (change["type"], change["object"]["status"]["workloads"]) == ("MODIFIED", 0)
    # From the hand-written release, and from another version of the view.
    for foreign in (await api.revision(), revision_of(listed) ^ 1):
        async with watching(api, namespace, resourceVersion=foreign) as event:
            assert (await event())["object"]["code"] == 410


async def test_a_change_of_access_is_added_or_deleted(muxd, cluster, api, namespace):
    rules = [{"apiGroups": ["apps.example"], "resources": ["applications"], "verbs": ["*"]}]
    await api.apply("roles", "apps", namespace, rules=rules)
    role, subjects = {"kind": "Role", "name": "apps"}, [{"kind": "User", "name": "alice"}]
    await api.apply("rolebindings", "apps", namespace, roleRef=role, subjects=subjects)
    await api.apply("releases", "db", namespace, spec={"version": "1", "viewers": ["bob"]})

    async with Api(cluster.url, token=cluster.tokens["alice"], ca_file=cluster.ca_file) as alice:

        async def allowed():
            with contextlib.suppress(ApiError):
                return await alice.list(APPS, namespace)

        listed = await until(allowed)
        assert listed["items"] == []
        assert await status_of(alice.get(APPS, "db", namespace)) == 404
        assert await status_of(alice.patch(APPS, "db", {"spec": {}}, namespace)) == 404
        assert await status_of(alice.list(APPS)) == 403

        async with watching(alice, namespace, resourceVersion=revision_of(listed)) as event:
            await api.patch(APPS, "db", {"spec": {"viewers": ["alice"]}}, namespace)
            granted = await event()
            await api.patch(APPS, "db", {"spec": {"version": "2", "viewers": ["bob"]}}, namespace)
            revoked = await event()

    assert (granted["type"], revoked["type"]) == ("ADDED", "DELETED")
    assert revoked["object"]["spec"] == {"version": "1", "viewers": ["alice"]}
    assert revision_of(revoked["object"]) > revision_of(granted["object"])


@pytest.fixture
def race(cluster, api, proxy, namespace, stack):
    """Runs the race against a server that reads through `proxy`. Gives A's version at the end."""
    program = go.build("tests/aggregated/informer")

    async def run(url, took_in):
        for name in "ab":
            await api.apply("releases", name, namespace, spec={"version": "old"})
        server = copy.copy(cluster)
        server.url = url
        link = await stack.enter_async_context(FaultProxy(server))
        flags = f"-server={link.url}", f"-token={cluster.token}", f"-namespace={namespace}"
        informer = await stack.enter_async_context(Informer.running(program, *flags))

        def cached(name):
            objects = [report["object"] for report in informer.of("add", "update")]
            return next(o for o in reversed(objects) if o["metadata"]["name"] == name)

        async def b_has(workloads):
            await informer.until(lambda: cached("b")["status"]["workloads"] == workloads, "B")

        await informer.watching()
        await add_monitor(
            api, namespace, "b-1", "b"
        )  # client-go relists after an idle short watch.
        await b_has(1)
        before = len(informer.requests)

        proxy.hold("releases")
        await api.apply("releases", "a", namespace, spec={"version": "new"})
        await took_in(revision_of(await add_monitor(api, namespace, "b-2", "b")), lambda: b_has(2))
        link.cut()
        await informer.until(lambda: informer.requests[before:], "the informer to reconnect")
        proxy.release("releases")

        # Whatever the releases' stream had for the informer comes before this.
        await api.apply("releases", "b", namespace, spec={"version": "last"})
        await informer.until(lambda: cached("b")["spec"]["version"] == "last", "the last write")
        assert [request[:2] for request in informer.requests[before:]] == [("watch", 200)]
        return cached("a")["spec"]["version"]

    return run


async def test_the_race_is_closed(muxd, cluster, race):
    async def took_in(revision, _):
        async def has_the_monitor():
            return (await muxd.source("monitors.deploy.example")).frontier >= revision

        await until(has_the_monitor)

    assert await race(cluster.url, took_in) == "new"


async def test_a_merge_by_arrival_loses_the_race(cluster, proxy, namespace, stack, race):
    upstream = await stack.enter_async_context(Api(proxy.url, token=cluster.token))
    url = await stack.enter_async_context(by_arrival.serving(upstream, namespace))

    assert await race(url, lambda _, passed_on: passed_on()) == "old"


async def test_muxd_check_passes_the_example_and_fails_a_merge_by_arrival(
    muxd, cluster, api, namespace, stack, tmp_path
):
    for n in range(6):
        await api.apply("releases", "db", namespace, spec={"version": str(n)})
        await add_monitor(api, namespace, f"db-{n}", "db")
    url = await stack.enter_async_context(by_arrival.serving(api, namespace))
    merged = cluster.write_kubeconfig(tmp_path / "merged", server=url)
    real = cluster.write_kubeconfig(tmp_path / "real")
    manifest = {"apiVersion": "apps.example/v1", "kind": "Application", "spec": {"version": "1"}}

    reports = await together(
        {
            "example": check(APPS, real, namespace="default", manifest=manifest, pace=TOLERANT),
            "merged": check(APPS, merged, namespace=namespace, pace=TOLERANT),
        }
    )

    assert reports["example"].failures == []
    assert named(reports["example"], "skipped") == set()
    assert named(reports["example"], "passed") >= {"order", "tables", "apply", "conflicts"}
    assert named(reports["merged"], "failed") == {"order"}, reports["merged"]
    assert "merged by arrival" in reports["merged"].failures[0].cause
