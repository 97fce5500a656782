"""The client that the configuration asks for."""

import contextlib
from collections.abc import AsyncIterator

from muxd.aio.tasks import Supervisor
from muxd.api.ledger import LedgerClient
from muxd.config import Config, EtcdConfig, EtcdUrl
from muxd.ledger.etcd import EtcdClient
from muxd.ledger.peers import Peers
from muxd.ledger.relayed import RelayClient
from muxd.ledger.tls import TlsFiles


@contextlib.asynccontextmanager
async def connect(config: Config) -> AsyncIterator[LedgerClient | None]:
    """None if there is no ledger. Raises ConfigError. Nothing is dialled until it is used."""
    if config.ledger:
        files = TlsFiles(config.ledger_cafile, config.ledger_certfile, config.ledger_keyfile)
        async with Peers("the relay", [(config.ledger, any(files))], files) as peers:
            yield RelayClient(peers)
    elif config.etcd_servers:
        async with connect_to_etcd(config) as client:
            yield client
    else:
        yield None


@contextlib.asynccontextmanager
async def connect_to_etcd(config: EtcdConfig) -> AsyncIterator[LedgerClient]:
    files = TlsFiles(config.etcd_cafile, config.etcd_certfile, config.etcd_keyfile)
    urls = map(EtcdUrl.parse, config.etcd_servers)
    async with Peers("etcd", urls, files) as peers, Supervisor() as tasks:
        yield EtcdClient(peers, config.etcd_prefix, tasks)
