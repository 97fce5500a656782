"""Keys are named as a real kube-apiserver names them."""

import json

from muxd.api.ledger import Witness, directory_of
from muxd.api.resource import Resource
from tests.harness.api import revision_of
from tests.harness.cluster import ControlPlane
from tests.ledger.rig import UID, client_of, entry, reading

EVERY_API = "--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"


async def stored_resources(api):
    groups = (await api.request("GET", "/apis"))["groups"]
    versions = [each["groupVersion"] for group in groups for each in group["versions"]]
    for path in ("/api/v1", *(f"/apis/{version}" for version in versions)):
        found = await api.request("GET", path)
        group, _, version = found["groupVersion"].rpartition("/")
        for each in found["resources"]:
            if "watch" in each["verbs"]:
                about = {"kind": each["kind"], "namespaced": each["namespaced"]}
                yield Resource(group=group, version=version, plural=each["name"], **about)


async def plant(cluster, api, resource, name):
    """The API server finds an object that is put straight into etcd only if the key is right."""
    namespace = "default" if resource.namespaced else ""
    obj = {"apiVersion": resource.api_version, "kind": resource.kind}
    obj["metadata"] = {"name": name, "namespace": namespace, "uid": UID}
    key = "/".join(filter(None, ("/registry", directory_of(resource), namespace, name)))
    cluster.etcd.put(key, json.dumps(obj))
    return await api.request("GET", f"{resource.path(namespace)}/{name}")


async def test_the_directory_of_every_stored_resource():
    with ControlPlane(extra_args=EVERY_API) as cluster:
        async with cluster.api() as api, client_of("direct", cluster.etcd.url) as client:
            await api.install_crd("pods.example.com", "Pod")
            await api.install_crd("zones.example.com", "Zone", namespaced=False)
            resources = [resource async for resource in stored_resources(api)]
            assert len(resources) > 70
            async with reading(client, 1) as reader:
                told = []
                for resource in resources:
                    listed = await api.request("GET", resource.path(), params={"limit": 1})
                    [obj] = listed["items"] or [await plant(cluster, api, resource, "planted")]
                    name, namespace = obj["metadata"]["name"], obj["metadata"].get("namespace", "")
                    key, directory = f"{namespace}/{name}".lstrip("/"), directory_of(resource)
                    revision = revision_of(obj)
                    witness = Witness(directory, key, obj["metadata"]["uid"], revision, revision)
                    assert await client.holds(witness), resource
                    told += await reader.until(revision)
                    assert entry(revision, directory, namespace, name) in told, resource
    storages = {resource.storage: directory_of(resource) for resource in resources}
    assert len(set(storages.values())) == len(storages)


async def test_kine(kine_cluster, route):
    async with kine_cluster.api() as api, client_of(route, kine_cluster.etcd.url) as client:
        start = await client.revision()
        created = await api.create("secrets", {"metadata": {"generateName": "kine-"}})
        name, revision = created["metadata"]["name"], revision_of(created)
        async with reading(client, start) as reader:
            deleted = revision_of(await api.delete("secrets", name))
            assert await client.revision() >= deleted
            assert [e for e in await reader.until(deleted) if e.directory == "secrets"] == [
                entry(each, "secrets", "default", name) for each in (revision, deleted)
            ]
        uid = created["metadata"]["uid"]
        witness = Witness("secrets", f"default/{name}", uid, revision, revision)
        assert await client.holds(witness)
        for wrong in ({"uid": UID}, {"at": deleted}, {"at": deleted + 10**6}):
            assert not await client.holds(witness._replace(**wrong)), wrong
