"""The example's three storages, behind a real aggregator and beside a foreign writer."""

import asyncio
import base64
import contextlib
import itertools
import json
import random
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.aggregated import differential
from tests.aggregated.differential import APPLY, JSON, Side
from tests.aggregated.replicas import Replica, foreign_writer
from tests.harness import tools
from tests.harness.api import Api, ApiError, revision_of
from tests.harness.example import register
from tests.harness.pki import Authority
from tests.harness.wait import until
from tests.shim.clients.programs import Program

pytestmark = pytest.mark.timeout(150, func_only=True)  # Fixtures may have to compile.

DATABASES, CREDENTIALS, PROJECTS = (
    f"{r}.apps.example" for r in ("databases", "credentials", "projects")
)
TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}


@pytest.fixture(scope="module")
def replicas(cluster):
    """The aggregator uses the first, whose reads are fresh. The second has the oldest libraries."""
    with (
        Replica(cluster, "fresh") as fresh,
        Replica(cluster, "own", "--reads=own-writes", deps="floor") as own,
    ):
        register(cluster, fresh.server.port)
        yield fresh, own


@pytest.fixture(autouse=True)
async def busy(replicas, api):
    async with foreign_writer(api):
        yield


@pytest.fixture
async def own(replicas):
    async with replicas[1].api() as client:
        yield client


@pytest.fixture
async def alice(cluster, api, namespace):
    """She may do anything in the example's group, and nothing else."""
    rules = [{"apiGroups": ["apps.example"], "resources": ["*"], "verbs": ["*"]}]
    role, subjects = {"kind": "ClusterRole", "name": "apps"}, [{"kind": "User", "name": "alice"}]
    await api.apply("clusterroles", "apps", rules=rules)
    await api.apply("clusterrolebindings", "apps", roleRef=role, subjects=subjects)
    async with Api(cluster.url, token=cluster.tokens["alice"], ca_file=cluster.ca_file) as client:
        await until(lambda: allowed(client.list(DATABASES, namespace)))
        yield client


async def allowed(request):
    with contextlib.suppress(ApiError, LookupError):
        return await request


async def refusal(request):
    with pytest.raises(ApiError) as failure:
        await request
    return json.loads(failure.value.body)


def path_of(namespace, name=""):
    return f"/apis/apps.example/v1/namespaces/{namespace}/databases/{name}".rstrip("/")


def names(listing):
    return [item["metadata"]["name"] for item in listing["items"]]


def create(api, namespace, name, **spec):
    return api.create(DATABASES, {"metadata": {"name": name}, "spec": spec}, namespace=namespace)


def guarded_patch(api, read, version):
    metadata = read["metadata"]
    patch = [
        {"op": "test", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
        {"op": "add", "path": "/spec", "value": {"version": version}},
    ]
    path = path_of(metadata["namespace"], metadata["name"])
    return api.request("PATCH", path, json=patch, headers={"Content-Type": JSON})


@pytest.fixture
async def plain(api):
    if not await allowed(api.list("databases.plain.example")):
        await api.create("customresourcedefinitions.apiextensions.k8s.io", differential.CRD)
        await until(lambda: allowed(api.list("databases.plain.example")))


async def compare(api, client, namespace, seed, steps):
    """Returns each kind of request with each status that it got."""
    theirs, ours = Side(api, "plain.example", namespace), Side(client, "apps.example", namespace)
    rng, outcomes = random.Random(seed), set()
    for step in range(steps):
        description, request = differential.random_request(rng)
        expected, got = await request(theirs), await request(ours)
        assert got == expected, (step, description)
        outcomes.add((description[0], got[0]))
    assert {status for _, status in outcomes} == {200, 201, 404, 409, 422}
    return outcomes


@pytest.mark.parametrize("reads", ["fresh", "own-writes"])
async def test_writes_get_the_answers_of_a_custom_resource(api, own, plain, namespace, reads):
    assert len(await compare(api, api if reads == "fresh" else own, namespace, reads, 250)) >= 30


async def test_so_they_do_with_19_digit_revisions(cluster, api, plain, namespace, stack):
    replica = await Replica(cluster, "wide", wide=True).enter(stack)
    client = await stack.enter_async_context(replica.api())
    await compare(api, client, namespace, "wide", 100)

    listed = await client.list(DATABASES, namespace)
    assert revision_of(listed) > 10**26
    await create(client, namespace, "late")
    watch = client.watch(DATABASES, namespace, resourceVersion=revision_of(listed))
    async with contextlib.aclosing(watch):
        event = await anext(watch)
    assert (event["type"], event["object"]["metadata"]["name"]) == ("ADDED", "late")
    exact = {"resourceVersion": revision_of(listed), "resourceVersionMatch": "Exact"}
    assert await client.list(DATABASES, namespace, **exact) == listed


async def test_kubectl_pages_as_for_a_custom_resource(api, plain, namespace, kubectl):
    for group, i in itertools.product(("plain.example", "apps.example"), range(7)):
        body = {"metadata": {"name": f"db-{i}"}, "spec": {"version": str(i)}}
        await api.create(f"databases.{group}", body, namespace=namespace)

    async def table(group):
        program = await kubectl("get", f"databases.{group}", "--chunk-size=3", "-v=6")
        rows = [line.split()[:2] for line in (await program.output()).splitlines()]
        return rows, program.stderr.count("limit=3")

    assert (await table("apps.example")) == (expected := await table("plain.example"))
    assert (len(expected[0]), expected[1]) == (8, 3)


async def test_each_kind_has_its_own_objects(api, namespace):
    for plural, kind in ("databases", "Database"), ("wikis", "Wiki"):
        resource = f"{plural}.apps.example"
        created = await api.create(resource, {"metadata": {"name": "x"}}, namespace=namespace)
        listed = await api.list(resource, namespace)
        async with contextlib.aclosing(api.watch(resource, namespace)) as events:
            watched = (await anext(events))["object"]
        assert (created["kind"], listed["kind"], watched["kind"]) == (kind, f"{kind}List", kind)
        assert [item["kind"] for item in listed["items"]] == [kind]
    assert names(await api.list("releases", namespace)) == ["database-x", "wiki-x"]

    wiki = {"apiVersion": "apps.example/v1", "kind": "Wiki", "metadata": {"name": "y"}}
    assert (await refusal(api.request("POST", path_of(namespace), json=wiki)))["code"] == 422
    resources = (await api.request("GET", "/apis/apps.example/v1"))["resources"]
    assert sum("patch" in resource["verbs"] for resource in resources) == 30


async def test_a_write_that_cannot_be_converted_names_the_field(api, namespace):
    status = await refusal(create(api, namespace, "db", version="not one"))
    assert (status["code"], status["details"]["causes"][0]["field"]) == (422, "spec.version")
    status = await refusal(create(api, namespace, "Not_A_Name"))  # It is the cluster that says so.
    assert (status["code"], status["details"]["kind"]) == (422, "Database")
    assert status["details"]["causes"][0]["field"] == "metadata.name"
    assert names(await api.list("releases", namespace)) == []


async def test_a_name_is_generated_and_a_strategic_patch_applies(api, namespace):
    body = {"metadata": {"generateName": "db-"}, "spec": {"chart": "c"}}
    name = (await api.create(DATABASES, body, namespace=namespace))["metadata"]["name"]
    strategic = {"Content-Type": "application/strategic-merge-patch+json"}
    patch = {"spec": {"version": "2"}}
    await api.request("PATCH", path_of(namespace, name), json=patch, headers=strategic)
    release = await api.get("releases", f"database-{name}", namespace)
    assert release["spec"] == {"chart": "c", "version": "2"}
    assert (await api.get(DATABASES, name, namespace))["metadata"]["generateName"] == "db-"


async def test_admission_sees_the_served_kind(api, namespace):
    rule = {"apiGroups": ["apps.example"], "apiVersions": ["v1"], "resources": ["databases"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["*"]}]},
        "validations": [
            {"expression": "object == null || object.?spec.?chart.orValue('') != 'banned'"},
            {"expression": "object != null || oldObject.metadata.name != 'kept'"},
        ],
    }
    await api.apply("validatingadmissionpolicies", "charts", spec=policy)
    binding = {"policyName": "charts", "validationActions": ["Deny"]}
    await api.apply("validatingadmissionpolicybindings", "charts", spec=binding)
    await create(api, namespace, "kept")
    ban = {"spec": {"chart": "banned"}}
    merge = {"headers": {"Content-Type": differential.MERGE}, "params": {"dryRun": "All"}}

    async def in_force():
        return not await allowed(
            api.request("PATCH", path_of(namespace, "kept"), json=ban, **merge)
        )

    await until(in_force)
    for request in (
        create(api, namespace, "new", chart="banned"),
        api.patch(DATABASES, "kept", ban, namespace),
        api.request("DELETE", path_of(namespace, "kept")),
        api.request("DELETE", path_of(namespace)),
    ):
        assert "ValidatingAdmissionPolicy 'charts'" in (await refusal(request))["message"]
    assert [r["spec"] for r in (await api.list("releases", namespace))["items"]] == [{}]


async def test_a_webhook_mutates_every_kind_of_write(api, namespace, tmp_path):
    async def mutate(request):
        asked = (await request.json())["request"]
        seen = (
            f"{asked['object']['kind']}.{asked['operation']}.{asked['object']['spec']['version']}"
        )
        patch = json.dumps([{"op": "add", "path": "/spec/chart", "value": seen}]).encode()
        answer = {"uid": asked["uid"], "allowed": True, "patchType": "JSONPatch"}
        answer["patch"] = base64.b64encode(patch).decode()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": answer})

    async def chart(method, name, version, kind="application/json", **params):
        body = {"apiVersion": "apps.example/v1", "kind": "Wiki", "spec": {"version": version}}
        body["metadata"] = {"name": name}
        path = f"/apis/apps.example/v1/namespaces/{namespace}/wikis"
        options = {"headers": {"Content-Type": kind}, "params": params | {"fieldManager": "m"}}
        path += "" if method == "POST" else f"/{name}"
        return (await api.request(method, path, json=body, **options))["spec"].get("chart")

    authority, tls = (
        Authority(tmp_path, "hook"),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
    )
    pair = authority.issue("hook-server")
    tls.load_cert_chain(pair.cert_file, pair.key_file)
    server = RawTestServer(mutate)
    await server.start_server(ssl=tls)
    rule = {"apiGroups": ["apps.example"], "apiVersions": ["v1"], "resources": ["wikis"]}
    bundle = base64.b64encode(authority.cert_file.read_bytes()).decode()
    hook = {
        "name": "charts.test.example",
        "clientConfig": {"url": f"https://127.0.0.1:{server.port}", "caBundle": bundle},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    try:
        await api.apply("mutatingwebhookconfigurations", "charts", webhooks=[hook])
        await until(lambda: chart("POST", "a", "0", dryRun="All"))
        assert await chart("POST", "a", "1") == "Wiki.CREATE.1"
        assert await chart("PATCH", "a", "2", differential.MERGE) == "Wiki.UPDATE.2"
        assert await chart("PATCH", "b", "3", APPLY) == "Wiki.CREATE.3"
        assert await chart("PATCH", "b", "4", APPLY) == "Wiki.UPDATE.4"
    finally:
        await server.close()


async def test_nobody_comes_to_own_the_status(api, namespace):
    body = {"apiVersion": "apps.example/v1", "kind": "Database", "metadata": {"name": "db"}}
    for manager in "one", "two":
        path, applied = path_of(namespace, "db"), body | {"status": {"phase": manager}}
        options = {"headers": {"Content-Type": APPLY}, "params": {"fieldManager": manager}}
        assert "phase" not in (await api.request("PATCH", path, json=applied, **options))["status"]


async def test_the_garbage_collector_follows_each_policy(cluster, api, namespace, stack):
    for policy in "Orphan", "Foreground", "Background":
        owner = await create(api, namespace, name := policy.lower())
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {"name": name, "uid": owner["metadata"]["uid"], "blockOwnerDeletion": True}
        await api.apply("configmaps", name, namespace, metadata={"ownerReferences": [reference]})
        await api.request("DELETE", path_of(namespace, name), json={"propagationPolicy": policy})

    # The collector may finish with the primary first, and the object must outlast that.
    finalizers = (await api.get("releases", "database-orphan", namespace))["metadata"]["finalizers"]
    finalizers.remove("orphan")
    await api.patch(
        "releases", "database-orphan", {"metadata": {"finalizers": finalizers}}, namespace
    )
    left = [
        item["metadata"]["finalizers"] for item in (await api.list(DATABASES, namespace))["items"]
    ]
    assert left == [["foregroundDeletion"], ["orphan"]]

    program = tools.find("kube-apiserver").with_name("kube-controller-manager")
    flags = "--secure-port=0", "--leader-elect=false", "--controllers=garbagecollector"
    flags += f"--kubeconfig={cluster.kubeconfig}", "--kube-api-qps=200"
    await stack.enter_async_context(Program.running(program, *flags))

    async def collected():
        dependents = names(await api.list("configmaps", namespace))
        return not names(await api.list("releases", namespace)) and dependents == ["orphan"]

    await until(collected, 90)
    assert "ownerReferences" not in (await api.get("configmaps", "orphan", namespace))["metadata"]


async def test_concurrent_patches_all_land(api, namespace):
    await create(api, namespace, "db")
    patches = ({"metadata": {"labels": {f"l{i}": ""}}} for i in range(12))
    await asyncio.gather(*(api.patch(DATABASES, "db", patch, namespace) for patch in patches))
    assert len((await api.get(DATABASES, "db", namespace))["metadata"]["labels"]) == 12


async def test_a_controllers_status_is_no_conflict(api, own, namespace):
    await create(api, namespace, "db", version="1")
    release = f"/apis/deploy.example/v1/namespaces/{namespace}/releases/database-db"
    merge = {"Content-Type": differential.MERGE}

    for i, client in enumerate((api, own)):
        read = await api.get(DATABASES, "db", namespace)
        status = {"status": {"phase": f"p{i}"}}
        await api.request("PATCH", f"{release}/status", json=status, headers=merge)
        changed = read | {"spec": {"version": f"v{i}"}}
        written = await client.request("PUT", path_of(namespace, "db"), json=changed)
        assert (written["spec"], written["status"]["phase"]) == (changed["spec"], f"p{i}")

    await api.request("PATCH", release, json={"spec": {"chart": "other"}}, headers=merge)
    future = written | {"metadata": written["metadata"] | {"resourceVersion": "9" * 18}}
    for stale in written, future:
        put = api.request("PUT", path_of(namespace, "db"), json=stale)
        assert (await refusal(put))["code"] == 409


async def test_a_json_patch_may_test_any_version_that_was_read(api, own, namespace):
    read = await create(api, namespace, "db")
    for i, (writer, reader) in enumerate([(api, api), (own, api), (api, own), (own, own)]):
        await guarded_patch(writer, await guarded_patch(writer, read, f"{i}a"), f"{i}b")
        assert (await refusal(guarded_patch(writer, read, "stale")))["code"] == 422
        await api.apply("monitors", f"m{i}", namespace, {"release": "database-db"})

        async def current(reader=reader, i=i):
            found = await reader.get(DATABASES, "db", namespace)
            return (found["spec"]["version"], found["status"]["workloads"]) == (
                f"{i}b",
                i + 1,
            ) and found

        read = await until(current)


async def test_a_fresh_read_shows_every_finished_write(api, namespace):
    await create(api, namespace, "db")
    rng, monitors, version = random.Random(0), set(), ""
    for i in range(24):
        match rng.choice(["release", "add", "remove" if monitors else "add"]):
            case "release":
                await api.apply(
                    "releases", "database-db", namespace, spec={"version": (version := str(i))}
                )
            case "add":
                await api.apply("monitors", f"m{i}", namespace, {"release": "database-db"})
                monitors.add(f"m{i}")
            case "remove":
                path = f"/apis/deploy.example/v1/namespaces/{namespace}/monitors/{monitors.pop()}"
                await api.request("DELETE", path)
        if i % 2:
            found = await api.get(DATABASES, "db", namespace)
        else:
            [found] = (await api.list(DATABASES, namespace))["items"]
        assert found.get("spec", {}).get("version", "") == version
        assert found["status"]["workloads"] == len(monitors)


async def test_own_writes_show_while_the_view_is_held(replicas, own, namespace):
    await create(own, namespace, "gone")
    assert names(await own.list(DATABASES, namespace)) == ["gone"]

    with replicas[1].holding("releases"):
        await create(own, namespace, "db")
        patched = await own.patch(DATABASES, "db", {"spec": {"version": "2"}}, namespace)
        await own.request("DELETE", path_of(namespace, "gone"))
        assert names(await own.list(DATABASES, namespace, resourceVersion=0)) == ["gone"]
        assert await own.get(DATABASES, "db", namespace) == patched
        assert (await refusal(own.get(DATABASES, "gone", namespace)))["code"] == 404
        listing = asyncio.create_task(own.list(DATABASES, namespace))
    assert names(await listing) == ["db"]


async def test_a_watch_from_a_writes_answer_misses_nothing(replicas, api, own, namespace):
    await create(own, namespace, "db")
    with replicas[1].holding("monitors"):
        await api.apply("monitors", "m", namespace, {"release": "database-db"})
        patched = await own.patch(DATABASES, "db", {"spec": {"version": "2"}}, namespace)
    assert patched["status"]["workloads"] == 0

    watch = own.watch(DATABASES, namespace, resourceVersion=revision_of(patched))
    async with contextlib.aclosing(watch):
        event = (await anext(watch))["object"]
    assert (event["spec"], event["status"]["workloads"]) == ({"version": "2"}, 1)


async def test_no_verb_shows_what_the_audience_hides(api, alice, namespace):
    await create(api, namespace, "hers", viewers=["alice"])
    await create(api, namespace, "his", viewers=["bob"], chart="classified")
    hidden = await api.get("releases", "database-his", namespace)
    body = {"apiVersion": "apps.example/v1", "kind": "Database", "metadata": {"name": "his"}}
    path, applying = path_of(namespace, "his"), {"Content-Type": APPLY}

    for request, code in (
        (alice.request("GET", path), 404),
        (alice.request("GET", path, headers=TABLE), 404),
        (alice.request("PUT", path, json=body), 404),
        (alice.patch(DATABASES, "his", {}, namespace), 404),
        (alice.request("DELETE", path, json={"preconditions": {"uid": "x"}}), 404),
        (alice.request("PATCH", f"{path}?fieldManager=a", json=body, headers=applying), 409),
    ):
        status = await refusal(request)
        assert status["code"] == code, status["message"]
        assert "classified" not in str(status) and "release" not in str(status).lower()
    table = await alice.request("GET", path_of(namespace), headers=TABLE)
    assert [row["cells"][0] for row in table["rows"]] == ["hers"]
    assert names(await alice.request("DELETE", path_of(namespace))) == ["hers"]
    assert (await api.list("releases", namespace))["items"] == [hidden]


async def test_only_labelled_secrets_are_credentials(api, alice, namespace):
    shared, data = {"apps.example/shared": "true"}, {"k": base64.b64encode(b"v").decode()}
    await api.apply("secrets", "private", namespace, data=data)
    await api.apply("secrets", "shared", namespace, shared, data=data)

    found = await until(lambda: allowed(alice.get(CREDENTIALS, "shared", namespace)))
    assert (found["kind"], found["type"], found["data"]) == ("Credential", "Opaque", data)
    assert names(await alice.list(CREDENTIALS, namespace)) == ["shared"]
    assert (await refusal(alice.get(CREDENTIALS, "private", namespace)))["code"] == 404
    assert (await refusal(alice.patch(CREDENTIALS, "shared", {}, namespace)))["code"] == 405


async def test_projects_follow_role_bindings(api, alice, namespace):
    listed = await alice.list(PROJECTS)
    assert namespace not in names(listed)
    assert (await refusal(alice.get(PROJECTS, namespace)))["code"] == 404

    role, subjects = {"kind": "ClusterRole", "name": "view"}, [{"kind": "User", "name": "alice"}]
    await api.apply("rolebindings", "member", namespace, roleRef=role, subjects=subjects)
    assert (await alice.get(PROJECTS, namespace))["kind"] == "Project"
    await api.delete("rolebindings", "member", namespace)
    assert (await refusal(alice.get(PROJECTS, namespace)))["code"] == 404

    watch = alice.watch(PROJECTS, resourceVersion=revision_of(listed))
    async with contextlib.aclosing(watch):
        assert [(await anext(watch))["type"] for _ in range(2)] == ["ADDED", "DELETED"]
