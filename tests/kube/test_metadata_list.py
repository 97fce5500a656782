"""A proof's list must read the same in protobuf as in JSON."""

import pytest

from muxd.api.upstream import Garbage
from muxd.kube import metadata_list


async def fetch(api, path, accept, **params):
    async with api._session.get(
        api.url + path, params=params, headers={"Accept": accept}
    ) as answer:
        return await answer.read()


def read(body):
    page = metadata_list.page(body)
    return dict(map(metadata_list.identity, page.items)), page.revision, page.next


@pytest.mark.parametrize(
    ("resource", "group"),
    [("configmaps", "/api/v1"), ("marks.identities.example", "/apis/identities.example/v1")],
)
async def test_both_forms_agree(api, namespace, resource, group):
    if "." in resource:
        await api.install_crd(resource, "Mark")
    for name in "abc":
        written = await api.apply(resource, name, namespace=namespace)
    path = f"{group}/namespaces/{namespace}/{resource.partition('.')[0]}"
    exact = {"resourceVersion": written["metadata"]["resourceVersion"], "limit": "2"}
    binary = await fetch(api, path, metadata_list.ACCEPT, **exact)
    found, revision, more = read(binary)
    assert binary.startswith(b"k8s\0")
    assert (found, revision, more) == read(
        await fetch(api, path, metadata_list.ACCEPT_JSON, **exact)
    )
    assert list(found) == [f"{namespace}/a", f"{namespace}/b"] and more

    with pytest.raises(Garbage):
        metadata_list.page(binary[: len(binary) // 2])
    refusal = await fetch(api, path, metadata_list.ACCEPT, resourceVersion="x", limit="x")
    assert refusal.startswith(b"{")  # So that its message can be shown.


def test_something_else_is_not_an_empty_list():
    with pytest.raises(Garbage, match="not a list"):
        metadata_list.page(b"k8s\0\x0a\x08\x12\x06Status")
