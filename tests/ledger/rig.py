"""Ledger clients on real servers."""

import asyncio
import contextlib

from muxd import ledger
from muxd.api.ledger import Entry, hash_name
from muxd.config import Address, Config, RelayConfig
from tests.harness.etcd import Etcd

SECRET = b"sixteen bytes..."
UID = "0b5e55ed-0000-4000-8000-00000000cafe"
ANY_PORT = Address(host="127.0.0.1")
QUICK = "--heartbeat-interval=20", "--election-timeout=200", "--bcrypt-cost=4"


def entry(revision, directory, namespace, name):
    return Entry(revision, directory, namespace, hash_name(name, SECRET))


@contextlib.contextmanager
def etcd_in(directory, version="3.6", *flags, **options):
    etcd = Etcd(version, directory / "etcd", *QUICK, *flags, **options)
    try:
        etcd.start()
        yield etcd
    finally:
        etcd.stop()


@contextlib.asynccontextmanager
async def route_to(route, *urls, **settings):
    """The settings that lead a daemon to etcd, either `direct` or `relayed`."""
    if route == "direct":
        yield {"etcd_servers": urls, **settings}
    else:
        async with ledger.serve(RelayConfig(etcd_servers=urls, listen=ANY_PORT, **settings)) as at:
            yield {"ledger": at}


@contextlib.asynccontextmanager
async def client_of(route, *urls, **settings):
    async with (
        route_to(route, *urls, **settings) as way,
        ledger.connect(Config(**way)) as client,
    ):
        yield client


class Reader:
    """Holds a watch to its contract, batch by batch."""

    def __init__(self, watch, first):
        assert (first.through, first.entries) == (first.after, [])
        self.watch = watch
        self.began = self.through = first.after
        self.batches = []

    async def until(self, revision):
        """The entries of the batches that it takes to get there."""
        entries = []
        async with asyncio.timeout(20):
            while self.through < revision:
                batch = await anext(self.watch)
                revisions = [each.revision for each in batch.entries]
                assert batch.after == self.through < batch.through
                assert revisions == sorted(revisions)
                assert all(batch.after < each <= batch.through for each in revisions)
                self.through = batch.through
                self.batches.append(batch)
                entries += batch.entries
        return entries


@contextlib.asynccontextmanager
async def reading(client, after):
    async with contextlib.aclosing(client.watch(after, SECRET)) as watch:
        yield Reader(watch, await anext(watch))
