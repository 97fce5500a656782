"""Both clients keep the contract of LedgerClient, on each version of etcd."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from muxd.api.ledger import Witness
from muxd.api.upstream import UpstreamError
from muxd.ledger.etcd import EtcdClient, progress_is_sound
from tests.ledger.rig import UID, client_of, entry, etcd_in, reading


@pytest.fixture(scope="module", params=["3.6", "3.4"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def etcd(version, tmp_path_factory):
    with etcd_in(tmp_path_factory.mktemp("etcd"), version) as server:
        yield server


@pytest.fixture
async def client(route, etcd):
    async with client_of(route, etcd.url) as connected:
        yield connected


async def test_every_revision_is_accounted_for(client, etcd):
    start = etcd.revision()
    before = etcd.put("/registry/pods/shop/web")
    async with reading(client, start) as reader:
        assert reader.began == start
        node = etcd.put("/registry/minions/n1")
        odd = etcd.put(b"/registry/example.com/things/shop/\xff")
        gone = etcd.delete_prefix("/registry/pods/shop/web")
        etcd.put("/registry2/pods/shop/web")
        last = etcd.put("compact_rev_key")
        assert await client.revision() == last
        assert await reader.until(last) == [
            entry(before, "pods", "shop", "web"),
            entry(node, "minions", "", "n1"),
            entry(odd, "example.com/things", "shop", "\N{REPLACEMENT CHARACTER}"),
            entry(gone, "pods", "shop", "web"),
        ]


@pytest.mark.parametrize("prefix", ["tenant", "//tenant/"])
async def test_the_prefix_is_read_as_kube_apiserver_reads_it(etcd, prefix):
    async with client_of("direct", etcd.url, etcd_prefix=prefix) as client:
        revision = etcd.put("/tenant/pods/a/b")
        async with reading(client, revision - 1) as reader:
            assert await reader.until(revision) == [entry(revision, "pods", "a", "b")]


async def test_a_backlog_is_not_skipped(etcd):
    """etcd sends 1,000 revisions at a time, each time under a header with its newest."""
    with ThreadPoolExecutor(4) as pool:
        revisions = sorted(pool.map(etcd.put, ["/registry/leases/a/b"] * 1010))
    async with client_of("direct", etcd.url) as client, reading(client, revisions[0] - 1) as reader:
        assert [each.revision for each in await reader.until(revisions[-1])] == revisions


async def test_large_values_and_a_revision_in_fragments(client, etcd):
    start = etcd.revision()
    names = [letter * 900_000 for letter in "abc"]  # A deletion carries its key, and no value.
    for name in names:
        etcd.put(f"/registry/events/big/{name}", bytes(600_000))
    gone = etcd.delete_prefix("/registry/events/big/")
    async with reading(client, start) as reader:
        assert len(await reader.until(gone)) == 6
        assert reader.batches[-1].entries[-3:] == [entry(gone, "events", "big", n) for n in names]


async def test_it_begins_after_a_compaction(client, etcd):
    kept = etcd.put("/registry/pods/a/b")
    compacted = etcd.compact(etcd.delete_prefix("/registry/pods/a/"))
    last = etcd.put("/registry/pods/a/c")
    for after in (0, kept, compacted):
        async with reading(client, after) as reader:
            assert reader.began == compacted
            assert await reader.until(last) == [entry(last, "pods", "a", "c")]


async def test_a_deletion_lost_to_compaction_is_noticed(etcd, version, monkeypatch):
    """Old versions let a watch begin at the compacted revision, but leave its deletions out."""
    start = etcd.put("/registry/pods/a/b")
    gone, last = etcd.delete_prefix("/registry/pods/a/"), etcd.put("other")
    open_watch = EtcdClient._open

    def compact_first(*arguments, **options):
        etcd.compact(gone)
        return open_watch(*arguments, **options)

    monkeypatch.setattr(EtcdClient, "_open", compact_first)
    async with client_of("direct", etcd.url) as client, reading(client, start) as reader:
        if version == "3.6":
            assert entry(gone, "pods", "a", "b") in await reader.until(last)
        else:
            with pytest.raises(UpstreamError, match=f"sent revision {last} after {start}"):
                await reader.until(last)


async def test_a_revision_that_etcd_has_not_reached(client, etcd):
    with pytest.raises(UpstreamError, match=r"etcd at 127.0.0.1:\d+: has not reached revision"):
        async with reading(client, etcd.revision() + 1):
            pass


async def test_a_witness_must_be_that_very_object(client, etcd):
    first = etcd.put("/registry/secrets/a/b", f"k8s\0 {UID} data")
    witness = Witness("secrets", "a/b", UID, first, first)
    second = etcd.put("/registry/secrets/a/b", UID)
    assert await client.holds(witness)
    for wrong in (
        {"uid": UID.replace("cafe", "face")},
        {"key": "a/c"},
        {"directory": "pods"},
        {"revision": second},
        {"at": second},
        {"revision": second, "at": second + 1},
        {"revision": second, "at": 2**64 - 1},
    ):
        assert not await client.holds(witness._replace(**wrong)), wrong

    etcd.compact(etcd.put("other"))
    assert not await client.holds(witness)
    assert await client.holds(witness._replace(revision=second, at=second))

    sealed = etcd.put("/registry/secrets/a/b", "k8s:enc:aescbc:v1:key1:...")
    assert await client.holds(witness._replace(revision=sealed, at=sealed))
    assert not await client.holds(witness._replace(at=sealed))


async def test_a_user_who_may_read_only_the_prefix(version, authority, tmp_path):
    with etcd_in(tmp_path, version, authority=authority) as etcd:
        etcd.confine("tenant", "/tenant/")
        cert_file, key_file = authority.issue("tenant")
        tls = {"etcd_certfile": cert_file, "etcd_keyfile": key_file}
        tls |= {"etcd_cafile": authority.cert_file}
        async with (
            client_of("relayed", etcd.secure_url, etcd_prefix="/tenant", **tls) as client,
            reading(client, 1) as reader,
        ):
            first = etcd.put("/tenant/pods/a/b")
            assert await reader.until(first) == [entry(first, "pods", "a", "b")]
            foreign = etcd.put("/neighbour/pods/a/b")
            assert await client.revision() == foreign
            if version == "3.6":
                assert await reader.until(foreign) == []
            last = etcd.put("/tenant/pods/a/c")
            await reader.until(last)
            assert reader.batches[-1].after == (foreign if version == "3.6" else first)

        async with client_of("direct", etcd.secure_url, **tls) as client:
            with pytest.raises(UpstreamError, match="permission denied"):
                await client.revision()


def test_which_versions_report_progress_soundly():
    sound = ["3.4.31", "3.5.13", "3.6.0", "3.10.1", "4.0.0"]
    unsound = ["3.3.99", "3.4.30", "3.5.0", "3.5.12", "3.6.0-alpha.0", ""]
    assert [version for version in sound + unsound if progress_is_sound(version)] == sound
